#pragma once

#include "priority/mass_tree.h"
#include "read/read_view.h"

namespace replaydb {

// A tree of the masses of some steps, kept in step with the tree of all of them. One thread at a time, which
// also has that one.
class PartMasses {
 public:
  explicit PartMasses(uint64_t memory) : memory_(memory) {}

  // Some of these steps have joined or left.
  void note_members(uint64_t begin, uint64_t end);
  // `whole` holds for the view.
  const MassTree& tree(const MassTree& whole, const ReadView& view, const StepSet& members);
  [[nodiscard]] uint64_t memory_bytes() const { return tree_ ? tree_->memory_bytes() : 0; }

 private:
  void catch_up(const MassTree& whole, const ReadView& view, const StepSet& members);

  uint64_t memory_;
  std::unique_ptr<MassTree> tree_;
  MassTree::Mark mark_;
  uint64_t begin_seq_ = 0;  // it has no mass outside these
  uint64_t end_seq_ = 0;
  std::vector<std::pair<uint64_t, uint64_t>> changed_;
};

}  // namespace replaydb
