#pragma once

#include <deque>

#include "priority/part_masses.h"
#include "sampling/chosen_episodes.h"
#include "sampling/filter.h"
#include "sampling/readers.h"

namespace replaydb {

// The steps of one View, on one Connection. It tests each step once, and again when an update or a drop may
// have changed it. It has a lock of its own, which comes before all others of a read.
class Part {
 public:
  Part(ViewOptions options, std::shared_ptr<MemoryBudget> budget, size_t threads);
  ~Part() { budget_->change(MemoryBudget::Use::views, counted_bytes_, 0); }
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;

  // Runs `body(members)` with the lock. This moves `reading` on to the view that those are of.
  decltype(auto) with_members(Reading& reading, auto&& body) {
    const Lock lock(mutex_);
    reading.use_newest();
    follow(reading);
    return body(Members{&members_, identity_});
  }
  // For that body, while it has the priorities, whose view may be newer. This moves `members` on to it.
  const MassTree& masses(const MassTree& whole, Reading& reading, Members& members);

  // For that body, or for a forked child that asks its parent's Part.
  [[nodiscard]] ViewOptions options() const;

 private:
  // How much of a view's updates and drops it has taken note of.
  struct Seen {
    uint64_t journal = 0;  // its first serial
    size_t journal_cells = 0;
    uint64_t next_sheet = 0;  // a serial
    uint64_t draft = 0;       // its number
    size_t draft_cells = 0;
    std::shared_ptr<const Drops> drops;
  };

  void follow(Reading& reading);
  void follow_seqs(const ReadView& view);
  void note_committed_changes(const ReadView& view);
  void note_draft_cells(Rows& rows);
  void test_stale(Reading& reading);
  void test_steps(Reading& reading, std::span<const int64_t> seqs);  // ascending
  void test_range(Reading& reading, uint64_t begin, uint64_t end);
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
  std::optional<DraftPlace> followed_;
  Seen seen_;
  uint64_t tested_end_seq_ = 0;
  std::deque<std::pair<uint64_t, uint64_t>> stale_ranges_;
  std::vector<int64_t> stale_steps_;
  StepSet members_;
  uint64_t identity_ = 0;
  PartMasses masses_;
  uint64_t counted_bytes_ = 0;
};

}  // namespace replaydb
