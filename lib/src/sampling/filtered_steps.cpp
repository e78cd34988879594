#include "sampling/filtered_steps.h"

namespace replaydb {
namespace {

uint64_t new_identity() {
  static std::atomic<uint64_t> identities = 0;
  return ++identities;
}

uint64_t chunk_start(uint64_t seq) { return seq - seq % StepSet::kChunkSteps; }

}  // namespace

FilteredSteps::FilteredSteps(ViewOptions options, std::shared_ptr<MemoryBudget> budget, size_t threads)
    : where_(std::move(options.where)),
      budget_(std::move(budget)),
      threads_(threads),
      identity_(new_identity()),
      masses_(budget_) {
  if (options.episodes) episodes_.emplace(std::move(*options.episodes));
}

ViewOptions FilteredSteps::options() const {
  return {where_, episodes_ ? std::optional(episodes_->episodes()) : std::nullopt};
}

// Brings the members up to date with the scope's snapshot. Each stage leaves a state from which the next call
// can continue, since a commit may overtake a long call.
void FilteredSteps::follow(ReadScope& scope) {
  const Snapshot& snapshot = scope.snapshot();
  if (!filter_ || filter_->schema() != snapshot.schema()) {
    filter_ = Filter(where_, snapshot.schema(),
                     names_checked_ ? Filter::Names::may_be_missing : Filter::Names::must_exist);
    names_checked_ |= snapshot.schema()->complete();
  }
  follow_seqs(snapshot);
  if (episodes_) {
    episodes_->follow(scope.rows());
    if (const uint64_t joined = episodes_->take_first_joined(); joined < tested_end_seq_)
      stale_ranges_.emplace_back(joined, tested_end_seq_);
  }
  note_committed_changes(snapshot);
  note_buffer_cells(scope.rows());
  if (tested_end_seq_ < snapshot.end_seq())
    stale_ranges_.emplace_back(std::exchange(tested_end_seq_, snapshot.end_seq()), snapshot.end_seq());
  test_stale(scope);
  remove(0, chunk_start(snapshot.version().begin_seq));
  count_memory();
}

void FilteredSteps::follow_seqs(const Snapshot& snapshot) {
  const BufferPosition now(snapshot);
  const auto before = std::exchange(followed_, now);
  uint64_t trusted_end_seq = 0;
  if (!before || before->generation != now.generation || before->reloads != now.reloads) {
    seen_ = {.drops = snapshot.changes().drops};
    stale_ranges_.clear();
    stale_steps_.clear();
  } else if (before->moved_from(now) != now.committed_end_seq) {
    // Another handle has committed, before or after this one, so any step that was in a write buffer may have
    // moved.
    trusted_end_seq = std::min(before->committed_end_seq, now.committed_end_seq);
  } else {
    return;
  }
  tested_end_seq_ = std::min(tested_end_seq_, trusted_end_seq);
  remove(tested_end_seq_, UINT64_MAX);
  if (episodes_ && before) episodes_->forget_seqs(trusted_end_seq);
}

void FilteredSteps::note_committed_changes(const Snapshot& snapshot) {
  const auto note_range = [&](uint64_t begin, uint64_t end) {
    if (begin < tested_end_seq_) stale_ranges_.emplace_back(begin, std::min(end, tested_end_seq_));
  };
  const Journal& journal = snapshot.changes().journal;
  const auto& overlays = snapshot.changes().overlays;
  const auto& drops = snapshot.changes().drops;
  if (drops != seen_.drops) drops->steps.each_changed_chunk(seen_.drops->steps, note_range);
  for (const OverlayRef& overlay : overlays->by_serial | std::views::reverse) {
    if (overlay->serial < seen_.next_overlay) break;
    const size_t column = overlay->column;
    if (filter_->reads(column))
      note_range(overlay->first_seq, overlays->of(column)->shape.end_seq(overlay->first_seq));
  }
  for (size_t index = journal.first_serial == seen_.journal ? seen_.journal_cells : 0; index < journal.cells;
       ++index) {
    const CellTable::Cell cell = (*journal.table)[index];
    if (filter_->reads(cell.column) && cell.step < tested_end_seq_)
      stale_steps_.push_back(static_cast<int64_t>(cell.step));
  }
  seen_ = {journal.first_serial, journal.cells,      snapshot.root().next_serial,
           seen_.write_buffer,   seen_.buffer_cells, drops};
}

void FilteredSteps::note_buffer_cells(Rows& rows) {
  for (const auto& [write_buffer, fill] : rows.snapshot().write_buffers()) {
    if (write_buffer->origin().number < seen_.write_buffer) continue;
    if (std::exchange(seen_.write_buffer, write_buffer->origin().number) != write_buffer->origin().number)
      seen_.buffer_cells = 0;
    for (; seen_.buffer_cells < fill.cells; ++seen_.buffer_cells) {
      const CellTable::Cell cell = write_buffer->cells()[seen_.buffer_cells];
      const RowRef place = filter_->reads(cell.column) ? rows.find(cell.step) : RowRef{};
      if (place && place.seq() < tested_end_seq_) stale_steps_.push_back(static_cast<int64_t>(place.seq()));
    }
  }
}

// A step that only uncommitted steps have evicted is tested too, since it may come back. Each read's results
// are kept at once, since a commit may make the next read fail.
void FilteredSteps::test_stale(ReadScope& scope) {
  if (stale_ranges_.empty() && stale_steps_.empty()) return;
  const Snapshot& snapshot = scope.snapshot();
  // This must not wait, since the calls that hold the budget's buffers may be waiting for this view's lock.
  scope.try_to_use_threads(threads_);
  for (; !stale_ranges_.empty(); stale_ranges_.pop_front()) {
    auto& [begin, end] = stale_ranges_.front();
    end = std::min(end, snapshot.end_seq());
    for (begin = std::max(begin, snapshot.version().begin_seq); begin < end;) {
      const uint64_t read_end = std::min(end, begin - begin % Filter::kStepsPerRead + Filter::kStepsPerRead);
      test_range(scope, begin, read_end);
      begin = read_end;
      if (begin < end) check_interrupt();
    }
  }
  std::erase_if(stale_steps_, [&](uint64_t seq) {
    return seq < snapshot.version().begin_seq || seq >= snapshot.end_seq() ||
           snapshot.dropped().contains(seq) || (episodes_ && !episodes_->steps().contains(seq));
  });
  std::ranges::sort(stale_steps_);
  stale_steps_.erase(std::unique(stale_steps_.begin(), stale_steps_.end()), stale_steps_.end());
  while (!stale_steps_.empty()) {
    const auto last =
        std::span(stale_steps_).last(std::min<size_t>(stale_steps_.size(), Filter::kStepsPerRead));
    test_steps(scope, last);
    stale_steps_.resize(stale_steps_.size() - last.size());
  }
}

void FilteredSteps::test_steps(ReadScope& scope, std::span<const int64_t> seqs) {
  std::vector<int64_t> passed(seqs.begin(), seqs.end());
  filter_->apply(scope.gatherer(), passed);
  std::array<std::vector<int64_t>, 2> moved;  // the steps that leave the view, and those that join it
  for (const int64_t seq : seqs) {
    const bool passes = std::ranges::binary_search(passed, seq);
    if (passes == members_.contains(seq)) continue;
    moved[passes ? 1 : 0].push_back(seq);
    note_change(seq, seq + 1);
  }
  members_.remove(moved[0]);
  members_.add(moved[1]);
}

void FilteredSteps::test_range(ReadScope& scope, uint64_t begin, uint64_t end) {
  std::vector<int64_t> seqs;
  const auto list = [&](uint64_t seq, uint64_t run_end) {
    for (; seq < run_end; ++seq) {
      if (!scope.snapshot().dropped().contains(seq)) seqs.push_back(static_cast<int64_t>(seq));
    }
  };
  episodes_ ? episodes_->steps().each_run(begin, end, list) : list(begin, end);
  filter_->apply(scope.gatherer(), seqs);
  remove(begin, end);
  members_.add(seqs);
  if (!seqs.empty()) note_change(seqs.front(), seqs.back() + 1);
}

void FilteredSteps::remove(uint64_t begin, uint64_t end) {
  if (members_.count(begin, end) == 0) return;
  members_.remove(begin, end);
  note_change(begin, end);
}

void FilteredSteps::note_change(uint64_t begin, uint64_t end) {
  identity_ = new_identity();
  masses_.note_members(begin, end);
}

const MassTree& FilteredSteps::masses(const MassTree& whole, ReadScope& scope, Members& members) {
  follow(scope);
  members = {&members_, identity_};
  return masses_.tree(whole, scope.snapshot(), members_);
}

void FilteredSteps::count_memory() {
  const uint64_t bytes = members_.memory_bytes() + (episodes_ ? episodes_->memory_bytes() : 0);
  budget_->change(MemoryBudget::Use::views, std::exchange(counted_bytes_, bytes), bytes);
}

}  // namespace replaydb
