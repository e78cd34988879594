#pragma once

#include "fetch/memory_budget.h"
#include "priority/mass_tree.h"
#include "snapshot/snapshot.h"

namespace replaydb {

// A tree of the masses of some steps, kept in step with the tree of all of them. One thread at a time, which
// also has that one.
class ViewMasses {
 public:
  explicit ViewMasses(std::shared_ptr<MemoryBudget> budget) : budget_(std::move(budget)) {}
  ~ViewMasses() { forget_tree(); }
  ViewMasses(const ViewMasses&) = delete;
  ViewMasses& operator=(const ViewMasses&) = delete;

  // Some of these steps have joined or left.
  void note_members(uint64_t begin, uint64_t end);
  // `whole` holds for the snapshot.
  const MassTree& tree(const MassTree& whole, const Snapshot& snapshot, const StepSet& members);

 private:
  void catch_up(const MassTree& whole, const Snapshot& snapshot, const StepSet& members);
  void forget_tree();

  const std::shared_ptr<MemoryBudget> budget_;
  uint64_t counted_bytes_ = 0;
  std::unique_ptr<MassTree> tree_;
  MassTree::Mark mark_;
  uint64_t begin_seq_ = 0;  // it has no mass outside these
  uint64_t end_seq_ = 0;
  std::vector<std::pair<uint64_t, uint64_t>> changed_;
};

}  // namespace replaydb
