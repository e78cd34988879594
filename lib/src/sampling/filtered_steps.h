#pragma once

#include <deque>

#include "priority/view_masses.h"
#include "sampling/chosen_episodes.h"
#include "sampling/filter.h"
#include "sampling/reader_pool.h"

namespace replaydb {

// Owns the set of steps that are in one View, for one Connection. It tests each step once, and again when an
// update or a drop may have changed the step. Thread-safe: it has a lock of its own, which a read takes
// before all other locks.
class FilteredSteps {
 public:
  FilteredSteps(ViewOptions options, std::shared_ptr<MemoryBudget> budget, size_t threads);
  ~FilteredSteps() { budget_->change(MemoryBudget::Use::views, counted_bytes_, 0); }
  FilteredSteps(const FilteredSteps&) = delete;
  FilteredSteps& operator=(const FilteredSteps&) = delete;

  // Runs `body(members)` under the lock. First moves `scope` on to the current snapshot, and brings the
  // members up to date with that snapshot.
  decltype(auto) with_members(ReadScope& scope, auto&& body) {
    const Lock lock(mutex_);
    scope.use_newest();
    follow(scope);
    return body(Members{&members_, identity_});
  }
  // Returns the view's mass tree, which follows the handle's tree `whole`. Call it from a body of
  // with_members() that has locked the priorities. Their snapshot may be newer, so `members` is brought up to
  // date again.
  const MassTree& masses(const MassTree& whole, ReadScope& scope, Members& members);

  // Call this from a body of with_members(), or in a forked child on the parent's object.
  [[nodiscard]] ViewOptions options() const;

 private:
  // How far the store's updates and drops have been examined.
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
  void test_steps(ReadScope& scope, std::span<const int64_t> seqs);  // `seqs` ascend
  void test_range(ReadScope& scope, uint64_t begin, uint64_t end);
  void remove(uint64_t begin, uint64_t end);
  void note_change(uint64_t begin, uint64_t end);
  void count_memory();

  const std::vector<Clause> where_;
  const std::shared_ptr<MemoryBudget> budget_;
  const size_t threads_;
  CallMutex mutex_;
  // `mutex_` guards all the members below.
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

// Runs `body(members)` for the view whose steps are `filtered`, or with null for the whole store.
decltype(auto) with_members_of(FilteredSteps* filtered, ReadScope& scope, auto&& body) {
  if (filtered == nullptr) return body(Members{});
  return filtered->with_members(scope, body);
}

}  // namespace replaydb
