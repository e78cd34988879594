#pragma once

#include <deque>

#include "priority/view_masses.h"
#include "sampling/chosen_episodes.h"
#include "sampling/filter.h"
#include "sampling/reader_pool.h"

namespace replaydb {

// The steps of one View, on one Connection. It tests each step once, and again when an update or a drop may
// have changed it. It has a lock of its own, which comes before all others of a read.
class FilteredSteps {
 public:
  FilteredSteps(ViewOptions options, std::shared_ptr<MemoryBudget> budget, size_t threads);
  ~FilteredSteps() { budget_->change(MemoryBudget::Use::views, counted_bytes_, 0); }
  FilteredSteps(const FilteredSteps&) = delete;
  FilteredSteps& operator=(const FilteredSteps&) = delete;

  // Runs `body(members)` with the lock. This moves `reading` on to the snapshot that those are of.
  decltype(auto) with_members(ReadScope& scope, auto&& body) {
    const Lock lock(mutex_);
    scope.use_newest();
    follow(scope);
    return body(Members{&members_, identity_});
  }
  // For that body, while it has the priorities, whose snapshot may be newer. This moves `members` on to it.
  const MassTree& masses(const MassTree& whole, ReadScope& scope, Members& members);

  // For that body, or for a forked child that asks its parent's Part.
  [[nodiscard]] ViewOptions options() const;

 private:
  // How much of a snapshot's updates and drops it has taken note of.
  struct Seen {
    uint64_t journal = 0;  // its first serial
    size_t journal_cells = 0;
    uint64_t next_overlay = 0;  // a serial
    uint64_t write_buffer = 0;  // its number
    size_t buffer_cells = 0;
    std::shared_ptr<const Drops> drops;
  };

  void follow(ReadScope& scope);
  void follow_seqs(const Snapshot& snapshot);
  void note_committed_changes(const Snapshot& snapshot);
  void note_buffer_cells(Rows& rows);
  void test_stale(ReadScope& scope);
  void test_steps(ReadScope& scope, std::span<const int64_t> seqs);  // ascending
  void test_range(ReadScope& scope, uint64_t begin, uint64_t end);
  void remove(uint64_t begin, uint64_t end);
  void note_change(uint64_t begin, uint64_t end);
  void count_memory();

  const std::vector<Clause> where_;
  const std::shared_ptr<MemoryBudget> budget_;
  const size_t threads_;
  CallMutex mutex_;
  // All of these are under that lock.
  std::optional<Filter> filter_;
  bool names_checked_ = false;
  std::optional<ChosenEpisodes> episodes_;
  std::optional<BufferPosition> followed_;
  Seen seen_;
  uint64_t tested_end_seq_ = 0;
  std::deque<std::pair<uint64_t, uint64_t>> stale_ranges_;
  std::vector<int64_t> stale_steps_;
  StepSet members_;
  uint64_t identity_ = 0;
  ViewMasses masses_;
  uint64_t counted_bytes_ = 0;
};

}  // namespace replaydb
