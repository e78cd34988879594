#pragma once

#include <span>

#include "base/random.h"
#include "priority/mass_tree.h"
#include "snapshot/snapshot.h"

namespace replaydb {

// The live steps that are in a view, or all live steps if `steps` is null.
struct Members {
  const StepSet* steps = nullptr;
  uint64_t identity = 0;  // differs between sets, and changes whenever the set does

  [[nodiscard]] Ranking in(const Snapshot& snapshot) const {
    return steps != nullptr ? Ranking(*steps, Ranking::Of::members, snapshot.begin_seq(), snapshot.end_seq())
                            : snapshot.live();
  }
};

// Draws among the newest `last` members: by their masses if there is a tree, and else uniformly, as if each
// had mass 1. The tree must have masses for the members only. A Selector borrows the tree and the members, so
// its one thread must hold their locks.
class Selector {
 public:
  Selector(const Snapshot& snapshot, const MassTree* tree, Members members = {}, uint64_t last = UINT64_MAX);

  // Throws EmptyError if nothing can be drawn, or if there are fewer than `distinct` steps.
  void check_not_empty(uint64_t distinct) const;
  void draw(Random& random, std::span<int64_t> seqs, std::span<float> masses) const;
  // Draws distinct steps uniformly, and passes over those that are taken. Enough must be left.
  void draw_distinct(Random& random, std::span<int64_t> seqs,
                     const std::function<bool(uint64_t seq)>& is_taken) const;
  // The steps before begin_seq() keep their masses here.
  void read_masses(uint64_t seq, std::span<float> out) const;
  [[nodiscard]] uint64_t clock() const { return tree_ != nullptr ? tree_->clock() : 0; }
  [[nodiscard]] bool changed_since(uint64_t clock, uint64_t begin_seq, uint64_t end_seq) const {
    return tree_ != nullptr && tree_->changed_since(clock, begin_seq, end_seq);
  }
  [[nodiscard]] bool uniform() const { return tree_ == nullptr; }
  [[nodiscard]] uint64_t members_identity() const { return identity_; }  // zero for all steps
  [[nodiscard]] uint64_t size() const { return steps_.size(); }
  [[nodiscard]] uint64_t begin_seq() const { return begin_seq_; }  // no earlier step is drawn
  [[nodiscard]] double total_mass() const {
    return newest_ ? newest_->total() : tree_ != nullptr ? tree_->total() : static_cast<double>(size());
  }
  [[nodiscard]] double least_mass() const {
    return newest_ ? newest_->least() : tree_ != nullptr ? tree_->least() : 1;
  }
  // For errors: " among the newest 100 steps", or "" if no step is left out for its age.
  [[nodiscard]] std::string among_newest() const;

 private:
  const Snapshot& snapshot_;
  Ranking steps_;
  uint64_t begin_seq_;
  uint64_t identity_;
  const MassTree* tree_;
  std::optional<MassTree::Range> newest_;  // if there is a tree, and `last` leaves steps out
};

// Turns masses into importance weights.
void weigh(std::span<float> masses, double least_mass, double beta);

}  // namespace replaydb
