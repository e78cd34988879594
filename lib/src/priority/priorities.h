#pragma once

#include "fetch/memory_budget.h"
#include "priority/step_masses.h"
#include "snapshot/snapshots.h"

namespace replaydb {

// The settings that these options ask for, if they ask for priorities.
std::optional<PrioritySettings> wanted_priorities(const Options& options);

// Owns a handle's StepMasses, the mutex around them, and the largest priority that the handle has seen.
// Thread-safe. Only an Access takes that mutex, so adding steps never does.
class Priorities {
 public:
  // Locks the masses, and brings them up to date with the handle's current snapshot. Hold an Access only to
  // select steps, to update priorities, or to prepare or record a commit.
  class Access {
   public:
    explicit Access(Priorities& priorities) UNCHECKED_LOCKS;
    ~Access();
    Access(const Access&) = delete;
    Access& operator=(const Access&) = delete;

    [[nodiscard]] const SnapshotRef& snapshot() const { return snapshot_; }
    [[nodiscard]] StepMasses& masses() const { return masses_; }
    [[nodiscard]] const MassTree& tree() const { return masses_.tree(*snapshot_); }

   private:
    Priorities& priorities_;
    std::lock_guard<FairMutex> lock_;
    StepMasses& masses_;
    SnapshotRef snapshot_;
  };

  Priorities(const Snapshots& snapshots, std::optional<PrioritySettings> wanted, MemoryBudget& budget)
      : snapshots_(snapshots), wanted_(wanted), budget_(budget), masses_(wanted, budget.mass_tree_limit()) {
    budget_.set(MemoryBudget::Use::priorities, room_for_tree(*snapshots_.current()));
  }

  [[nodiscard]] std::optional<PriorityScale> scale(const CommittedState& state) const {
    return priority_scale(state.root, wanted_);
  }
  // Throws unless the store has priorities and all of `priorities` are valid.
  PriorityScale check(const CommittedState& state, std::span<const double> priorities) const;

  [[nodiscard]] double largest(const CommittedState& state) const;
  void raise_largest(const CommittedState& state, double priority);

  // These count all priority updates since the handle was opened. An update is settled once it is committed
  // or discarded.
  [[nodiscard]] uint64_t updates_made() const { return updates_made_; }
  [[nodiscard]] uint64_t updates_settled() const { return updates_settled_; }
  [[nodiscard]] uint64_t updates_pending() const {
    const uint64_t settled = updates_settled_;
    return updates_made_ - settled;
  }

 private:
  // The cache only shrinks between calls, so the budget leaves room for a tree that the next call may load.
  [[nodiscard]] uint64_t room_for_tree(const Snapshot& snapshot) const;

  const Snapshots& snapshots_;
  const std::optional<PrioritySettings> wanted_;
  MemoryBudget& budget_;
  FairMutex mutex_{LockRank::priorities};
  StepMasses masses_ GUARDED_BY(mutex_);
  std::atomic<uint64_t> updates_made_ = 0;
  std::atomic<uint64_t> updates_settled_ = 0;
  mutable Mutex largest_mutex_;
  double largest_ GUARDED_BY(largest_mutex_) = 0;
  uint64_t largest_generation_ GUARDED_BY(largest_mutex_) = 0;
};

}  // namespace replaydb
