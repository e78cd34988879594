#pragma once

#include "fetch/memory_budget.h"
#include "priority/mass_tree.h"
#include "snapshot/snapshot.h"

namespace replaydb {

// Owns a sum tree of the masses of a View's members, and keeps it in step with the handle's tree of all
// steps. Only one thread at a time may call it. For tree(), that thread must also have exclusive use of the
// handle's tree.
class ViewMasses {
 public:
  explicit ViewMasses(std::shared_ptr<MemoryBudget> budget) : budget_(std::move(budget)) {}
  ~ViewMasses() { forget_tree(); }
  ViewMasses(const ViewMasses&) = delete;
  ViewMasses& operator=(const ViewMasses&) = delete;

  // Notes that some steps in [begin, end) have joined or left the view.
  void note_members(uint64_t begin, uint64_t end);
  // Returns the view's tree. `whole` is the handle's tree, and must be up to date with `snapshot`.
  const MassTree& tree(const MassTree& whole, const Snapshot& snapshot, const StepSet& members);

 private:
  void catch_up(const MassTree& whole, const Snapshot& snapshot, const StepSet& members);
  void forget_tree();

  const std::shared_ptr<MemoryBudget> budget_;
  uint64_t counted_bytes_ = 0;
  std::unique_ptr<MassTree> tree_;
  MassTree::Mark mark_;
  uint64_t begin_seq_ = 0;  // the tree has no mass outside [begin_seq_, end_seq_)
  uint64_t end_seq_ = 0;
  std::vector<std::pair<uint64_t, uint64_t>> changed_;
};

}  // namespace replaydb
