#pragma once

#include <cmath>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "base/file.h"
#include "base/pages.h"

namespace replaydb {

// A sum tree over a ring of masses, indexed by seq, that also tracks the least positive mass. A step's mass
// is its unnormalised probability of being drawn. The leaves are in RAM if they fit `memory`, and else in an
// unnamed file. Parents are recomputed from their children, so rounding errors do not accumulate. Only one
// thread at a time may call it, and that includes the const calls.
class MassTree {
 public:
  MassTree(uint64_t least_slots, uint64_t memory, const Path& scratch_directory);

  [[nodiscard]] uint64_t slots() const { return slots_; }
  [[nodiscard]] uint64_t memory_bytes() const;

  void read(uint64_t seq, std::span<float> out) const;
  [[nodiscard]] float at(uint64_t seq) const;
  void write(uint64_t seq, std::span<const float> masses);
  void fill(uint64_t begin, uint64_t end, float mass);
  void set(uint64_t seq, float mass) {
    const uint64_t slot = seq & (slots_ - 1);
    if (file_ || watched_) return write(seq, {&mass, 1});
    leaves()[slot] = mass;
    levels_[0].dirty.add(slot >> block_bits_);
    __builtin_prefetch(levels_[0].least + (slot >> block_bits_), 1);  // for settle()
  }

  // Recomputes the parents of the changed leaves. Call it after writing and before any of the queries below.
  void settle();
  [[nodiscard]] double total() const { return starts_.back(); }
  [[nodiscard]] float least() const { return least_; }
  // Returns whether a mass in or near the range has changed since clock() returned `clock`. All trees share
  // one sequence of ticks, so `clock` may come from another tree.
  [[nodiscard]] bool changed_since(uint64_t clock, uint64_t begin_seq, uint64_t end_seq) const;
  [[nodiscard]] uint64_t clock() const { return clock_; }
  // each_write_since() serves a caller that keeps a copy of some masses. It visits the ranges of seqs that
  // were written since the last call with the same mark. It returns false if those writes are no longer
  // known, or if the mark is not from this tree.
  struct Mark {
    uint64_t tree = 0;
    uint64_t writes = 0;
  };
  bool each_write_since(Mark& mark, const std::function<void(uint64_t begin, uint64_t end)>& visit) const;
  // For each fraction of the total mass, finds the step at which the cumulative mass passes that fraction.
  // Masses accumulate from `begin_seq` in the order of arrival.
  void find(uint64_t begin_seq, std::span<const double> fractions, std::span<int64_t> seqs,
            std::span<float> masses) const;

  // A range of seqs, as the fewest nodes and leaves that cover it. Its sums involve no mass outside the
  // range, so a much larger mass there costs no precision. It is valid until the tree changes.
  class Range {
   public:
    Range(const MassTree& tree, uint64_t begin_seq, uint64_t end_seq);
    [[nodiscard]] double total() const { return total_; }
    [[nodiscard]] float least() const { return least_; }
    // As MassTree::find(), for fractions of the range's mass.
    void find(std::span<const double> fractions, std::span<int64_t> seqs, std::span<float> masses) const;

   private:
    struct Part {
      double before;  // the mass of the earlier parts
      size_t height;  // 0 for a leaf, and else one more than its level's index
      int64_t index;
    };

    const MassTree* tree_;
    uint64_t begin_seq_;
    std::vector<Part> parts_;  // those that have mass
    double total_ = 0;
    float least_ = INFINITY;
  };

 private:
  static constexpr size_t kFanOut = 8;

  // Nodes whose sums are out of date. Adding does not branch, since whether a node is listed is random.
  class DirtyNodes {
   public:
    explicit DirtyNodes(size_t nodes) : listed_(nodes), list_((nodes + 1) * sizeof(uint32_t)) {}
    void add(size_t node) {
      list()[count_] = node;
      count_ += std::exchange(listed_[node], Listed::yes) == Listed::no ? 1 : 0;
    }
    [[nodiscard]] bool empty() const { return count_ == 0; }
    // Empties the list and returns its nodes. The result is valid until the next add().
    std::span<const uint32_t> take() {
      const std::span nodes(list(), std::exchange(count_, 0));
      for (const uint32_t node : nodes) listed_[node] = Listed::no;
      return nodes;
    }

   private:
    enum class Listed : bool { no, yes };
    [[nodiscard]] uint32_t* list() const { return reinterpret_cast<uint32_t*>(list_.data()); }

    std::vector<Listed> listed_;
    Pages list_;
    size_t count_ = 0;
  };
  // A node's children share a cache line.
  struct Level {
    double* sums;
    float* least;
    DirtyNodes dirty;
  };

  [[nodiscard]] float* leaves() const { return reinterpret_cast<float*>(pages_.data()); }
  [[nodiscard]] std::span<const float> block(size_t index) const;
  [[nodiscard]] double mass_before(uint64_t slot) const;
  // Follows each target down from its node in the level `height`. The nodes become slots.
  void descend_from(size_t height, std::span<int64_t> nodes, std::span<double> targets,
                    std::span<float> masses) const;
  [[nodiscard]] int64_t seq_in(uint64_t slot, uint64_t begin_seq) const {
    return static_cast<int64_t>(begin_seq + ((slot - begin_seq) & (slots_ - 1)));
  }

  uint64_t slots_;
  unsigned block_bits_ = 4;
  Pages pages_;
  Pages nodes_;
  File file_;
  mutable std::vector<float> block_;
  std::vector<Level> levels_;   // from one node per block of leaves, up to a top of a few hundred
  std::vector<double> starts_;  // the mass before each node of the top, and the total
  float least_ = INFINITY;
  uint64_t clock_;
  unsigned stretch_bits_;
  std::vector<uint64_t> changed_at_;  // the tick of the last change, for each run of 2^stretch_bits_ slots
  const uint64_t identity_ = clock_;
  mutable bool watched_ = false;
  std::vector<std::pair<uint64_t, uint64_t>> recent_writes_;  // a ring of ranges of seqs
  uint64_t writes_ = 0;
};

}  // namespace replaydb
