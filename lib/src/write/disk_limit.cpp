#include "write/disk_limit.h"

#include <set>

#include "updates/update_writer.h"
#include "write/byte_account.h"
#include "write/committer.h"
#include "write/vacuum.h"

namespace replaydb {
namespace {

// Eviction frees this much more than it must, so that few commits need an eviction after them.
uint64_t eviction_slack(uint64_t max_disk) { return std::min(max_disk / 32, 64 * kMiB); }

// Returns the overlays whose cells all belong to `steps`.
std::vector<OverlayRef> overlays_within(const Snapshot& snapshot, const StepSet& steps) {
  const Overlays& overlays = *snapshot.changes().overlays;
  std::vector<OverlayRef> found;
  for (const OverlayRef& overlay : overlays.by_serial) {
    const uint64_t end_seq = overlays.end_of_lines(*overlay);
    if (steps.count(overlay->first_seq, end_seq) == end_seq - overlay->first_seq) found.push_back(overlay);
  }
  return found;
}

}  // namespace

bool DiskLimit::is_exceeded() const {
  const SnapshotRef snapshot = snapshots_.current();
  const std::optional<uint64_t> limit = snapshot->root().max_disk;
  // The first test is the cheaper one.
  return limit && snapshot->table().disk_bytes() + snapshot->version().changes.bytes() > *limit / 2 &&
         committed_live_bytes(*snapshot) > *limit;
}

void DiskLimit::enforce() {
  if (!is_exceeded()) return;
  try {
    free_dropped_steps();
  } catch (const CorruptError&) {   // NOLINT(bugprone-empty-catch): the limit must hold beside damage too
  } catch (const DiskFullError&) {  // NOLINT(bugprone-empty-catch): eviction needs no room
  }
  // A plan only estimates the size of the rewritten packs, so a further round may be needed.
  for (int round = 0; round < 3 && is_exceeded(); ++round) rewrite(evict());
}

void DiskLimit::free_dropped_steps() {
  if (snapshots_.committed()->version().changes.dropped_steps == 0) return;
  free_dropped_updates();
  if (is_exceeded()) vacuum();
}

void DiskLimit::vacuum() {
  Committer::CommitScope locked(committer_);
  SnapshotRows rows(snapshots_.cache(), locked.snapshot());
  const Vacuum vacuum(locked.snapshot(), Vacuum::Urgency::instead_of_eviction);
  if (!vacuum.has_work()) return;
  locked.commit([&](Edit& edit, const Snapshot&) { vacuum.write(edit, rows); }, Committer::SpareSpace::keep);
}

std::vector<uint64_t> DiskLimit::packs_of_new_drops(const Snapshot& snapshot) {
  if (std::exchange(freed_generation_, snapshot.generation()) != snapshot.generation()) freed_ = {};
  if (snapshot.version().changes[Kind::pack].empty()) return {};
  SnapshotRows rows(snapshots_.cache(), snapshot);
  std::set<uint64_t> packs;
  const auto note_packs = [&](uint64_t seq, uint64_t end) {
    for (; seq < end; ++seq) {
      if (freed_.contains(seq)) continue;
      for (const ColumnSpec& column : snapshot.schema()->columns) {
        if (const auto cell = rows.updates().find_blob_cell(column, seq)) packs.insert(cell->pack);
      }
    }
  };
  snapshot.dropped().each_changed_chunk(freed_, [&](uint64_t first_seq, uint64_t end_seq) {
    snapshot.dropped().each_run(std::max(first_seq, snapshot.version().begin_seq), end_seq, note_packs);
  });
  return {packs.begin(), packs.end()};
}

// The packs are rewritten first, since only the cells in the overlays lead to them.
void DiskLimit::free_dropped_updates() {
  if (!snapshots_.committed()->version().changes.has_updates()) return;
  std::vector<uint64_t> packs;
  StepSet dropped;
  {
    const Committer::CommitScope locked(committer_);
    packs = packs_of_new_drops(locked.snapshot());
    dropped = locked.snapshot().dropped();
  }
  rewrite(packs);
  freed_ = std::move(dropped);
  Committer::CommitScope locked(committer_);
  const std::vector<OverlayRef> overlays = overlays_within(locked.snapshot(), freed_);
  if (overlays.empty() || locked.snapshot().generation() != freed_generation_) return;
  const auto release = [&](Edit& edit, const Snapshot&) {
    for (const OverlayRef& overlay : overlays)
      edit.release({Kind::overlay, overlay->serial}, overlay->disk_bytes());
  };
  locked.commit(release, Committer::SpareSpace::may_use);
}

std::vector<uint64_t> DiskLimit::evict() {
  Committer::CommitScope locked(committer_);
  SnapshotRows rows(snapshots_.cache(), locked.snapshot());
  const Snapshot& snapshot = locked.snapshot();
  const Version& live = snapshot.version();
  const uint64_t limit = snapshot.root().max_disk.value_or(UINT64_MAX);
  EvictionPlan plan(rows);
  if (plan.bytes() > limit)
    plan.evict_until(limit - eviction_slack(limit), newest_step(snapshot.dropped(), live));
  const auto write = [&](Edit& edit, const Snapshot&) {
    edit.root.live.begin_seq = plan.begin_seq();
    LiveSegments(snapshot.table()).evict(edit.root, snapshot.dropped());
    release_evicted(edit, rows.updates());
  };
  if (plan.begin_seq() > live.begin_seq) locked.commit(write, Committer::SpareSpace::may_use);
  return plan.packs_to_rewrite();
}

void DiskLimit::rewrite(std::span<const uint64_t> packs) {
  while (!packs.empty()) {
    Committer::CommitScope locked(committer_);
    SnapshotRows rows(snapshots_.cache(), locked.snapshot());
    size_t done = 0;
    locked.commit([&](Edit& edit, const Snapshot&) { done = rewrite_packs(edit, rows.updates(), packs); },
                  Committer::SpareSpace::keep);
    packs = packs.subspan(done);
  }
}

}  // namespace replaydb
