#pragma once

#include <span>
#include <vector>

#include "base/file.h"
#include "base/pages.h"

namespace replaydb {

// Sums and least positive values over a ring of masses, indexed by seq. The leaves are in RAM if they fit
// `memory`, and else in a nameless file. Parents are recomputed from their children, so nothing drifts.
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
    if (file_) return write(seq, {&mass, 1});
    leaves()[slot] = mass;
    touch(0, slot >> block_bits_);
  }

  // Brings the parents up to date, as the calls below need.
  void settle();
  [[nodiscard]] double total() const { return levels_.back().sums[0]; }
  [[nodiscard]] float least() const { return levels_.back().least[0]; }
  // For each fraction of the total, counted from `head` in the order of arrival, the step that holds it.
  void find(uint64_t head, std::span<const double> fractions, std::span<int64_t> seqs,
            std::span<float> masses) const;

 private:
  static constexpr size_t kFanOut = 8;

  struct Level {
    std::vector<double> sums;
    std::vector<float> least;
    std::vector<uint8_t> is_dirty;
    std::vector<uint32_t> dirty;
  };

  [[nodiscard]] float* leaves() const { return reinterpret_cast<float*>(pages_.data()); }
  [[nodiscard]] std::span<const float> block(size_t index) const;
  [[nodiscard]] double mass_before(uint64_t slot) const;
  void touch(size_t level, size_t node) {
    Level& nodes = levels_[level];
    if (nodes.is_dirty[node] == 0) nodes.dirty.push_back(node);
    nodes.is_dirty[node] = 1;
  }

  uint64_t slots_;
  unsigned block_bits_ = 4;
  Pages pages_;
  File file_;
  mutable std::vector<float> block_;
  std::vector<Level> levels_;  // from one node per block of leaves, up to the root
};

}  // namespace replaydb
