#include "write/disk_limit.h"

#include <set>

#include "updates/update_commit.h"
#include "write/byte_account.h"
#include "write/thinner.h"

namespace replaydb {
namespace {

// Eviction frees this much more than it must, so that few commits are followed by another.
uint64_t eviction_slack(uint64_t max_disk) { return std::min(max_disk / 32, 64 * kMiB); }

// Those whose cells all belong to these steps.
std::vector<SegmentRef> sheets_within(const ReadView& view, const StepSet& steps) {
  const Sheets& sheets = *view.changes().sheets;
  std::vector<SegmentRef> found;
  for (const SegmentRef& sheet : sheets.by_serial) {
    const uint64_t cells = uint64_t{sheet->rows} << sheets.of(sheet->uses[0].leaf)->shape.line_bits;
    if (steps.count(sheet->first_seq, sheet->first_seq + cells) == cells) found.push_back(sheet);
  }
  return found;
}

// A commit lock, and the rows of the newest view.
struct TurnWithRows {
  TurnWithRows(Editor& editor, double timeout, CurrentView& views, Cache& cache)
      : turn(editor, timeout), view(views.get()), visit(cache), rows(cache) {
    rows.use(view.get());
  }

  Editor::Turn turn;
  ViewRef view;
  Cache::Visit visit;
  Rows rows;
};

}  // namespace

bool DiskLimit::is_exceeded() const {
  const ViewRef view = views_.get();
  const std::optional<uint64_t> limit = view->root().max_disk;
  // The first test is the cheaper one.
  return limit && view->table().disk_bytes() + view->version().changes.bytes() > *limit / 2 &&
         committed_live_bytes(*view) > *limit;
}

void DiskLimit::enforce() {
  if (!is_exceeded()) return;
  try {
    free_dropped_steps();
  } catch (const CorruptError&) {   // NOLINT(bugprone-empty-catch): the limit must hold beside damage too
  } catch (const DiskFullError&) {  // NOLINT(bugprone-empty-catch): eviction needs no room
  }
  // A plan only estimates what packs take once they are rewritten, so it may need a second one.
  for (int round = 0; round < 3 && is_exceeded(); ++round) rewrite(evict());
}

void DiskLimit::free_dropped_steps() {
  if (views_.committed()->version().changes.dropped_steps == 0) return;
  free_dropped_updates();
  if (is_exceeded()) thin();
}

void DiskLimit::thin() {
  TurnWithRows locked(editor_, options_.busy_timeout, views_, cache_);
  const Thinner thinner(*locked.view, Thinner::Urgency::instead_of_eviction);
  if (!thinner.has_work()) return;
  locked.turn.commit([&](Edit& edit, const ReadView&) { thinner.write(edit, locked.rows); },
                     Editor::Reserve::keep);
}

std::vector<uint64_t> DiskLimit::packs_of_new_drops(const ReadView& view) {
  if (std::exchange(freed_epoch_, view.epoch()) != view.epoch()) freed_ = {};
  if (view.version().changes[Kind::pack].empty()) return {};
  const Cache::Visit visit(cache_);
  Rows rows(cache_);
  rows.use(&view);
  std::set<uint64_t> packs;
  const auto note_packs = [&](uint64_t seq, uint64_t end) {
    for (; seq < end; ++seq) {
      if (freed_.contains(seq)) continue;
      for (const Leaf& leaf : view.schema()->leaves) {
        if (const auto cell = committed_blob(rows, leaf, seq)) packs.insert(cell->pack);
      }
    }
  };
  view.dropped().each_changed_chunk(freed_, [&](uint64_t first_seq, uint64_t end_seq) {
    view.dropped().each_run(std::max(first_seq, view.version().begin_seq), end_seq, note_packs);
  });
  return {packs.begin(), packs.end()};
}

// The packs go first, since only the cells in the sheets lead to them.
void DiskLimit::free_dropped_updates() {
  if (!views_.committed()->version().changes.has_updates()) return;
  std::optional<Editor::Turn> turn(std::in_place, editor_, options_.busy_timeout);
  ViewRef view = views_.get();
  const std::vector<uint64_t> packs = packs_of_new_drops(*view);
  turn.reset();
  rewrite(packs);
  freed_ = view->dropped();
  turn.emplace(editor_, options_.busy_timeout);
  view = views_.get();
  const std::vector<SegmentRef> sheets = sheets_within(*view, freed_);
  if (sheets.empty() || view->epoch() != freed_epoch_) return;
  const auto release = [&](Edit& edit, const ReadView&) {
    for (const SegmentRef& sheet : sheets) edit.release({Kind::sheet, sheet->serial}, sheet->disk_bytes());
  };
  turn->commit(release, Editor::Reserve::may_use);
}

std::vector<uint64_t> DiskLimit::evict() {
  TurnWithRows locked(editor_, options_.busy_timeout, views_, cache_);
  const ReadView& view = *locked.view;
  const Version& live = view.version();
  const uint64_t limit = view.root().max_disk.value_or(UINT64_MAX);
  EvictionPlan plan(locked.rows);
  if (plan.bytes() > limit)
    plan.evict_until(limit - eviction_slack(limit), newest_step(view.dropped(), live));
  const auto write = [&](Edit& edit, const ReadView&) {
    edit.root.live.begin_seq = plan.begin_seq();
    LiveSegments(view.table()).evict(edit.root, view.dropped());
    release_evicted(edit, locked.rows);
  };
  if (plan.begin_seq() > live.begin_seq) locked.turn.commit(write, Editor::Reserve::may_use);
  return plan.packs_to_rewrite();
}

void DiskLimit::rewrite(std::span<const uint64_t> packs) {
  while (!packs.empty()) {
    TurnWithRows locked(editor_, options_.busy_timeout, views_, cache_);
    size_t done = 0;
    locked.turn.commit([&](Edit& edit, const ReadView&) { done = rewrite_packs(edit, locked.rows, packs); },
                       Editor::Reserve::keep);
    packs = packs.subspan(done);
  }
}

}  // namespace replaydb
