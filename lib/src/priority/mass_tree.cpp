#include "priority/mass_tree.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/bytes.h"

namespace replaydb {
namespace {

constexpr uint64_t kNodeBytes = 20;

// The item that holds `target`, which becomes the rest within it. Rounding never leads to an empty item.
template <class T>
size_t pick(const T* items, size_t count, double& target) {
  size_t index = 0;
  double before = 0;
  double running = 0;
  for (size_t i = 0; i < count; ++i) {
    running += items[i];
    const bool passed = running <= target;
    index += passed ? 1 : 0;
    before = std::max(before, running * static_cast<double>(passed));
  }
  target -= before;
  if (index < count) return index;
  do --index;
  while (index > 0 && items[index] == 0);
  target = items[index];
  return index;
}

}  // namespace

MassTree::MassTree(uint64_t least_slots, uint64_t memory, const Path& scratch_directory)
    : slots_(std::bit_ceil(std::max<uint64_t>(least_slots, 1024))) {
  if (slots_ * sizeof(float) <= memory) {
    pages_ = Pages(slots_ * sizeof(float));
    pages_.prefer_huge_pages();
  } else {
    file_ = File::scratch(scratch_directory, slots_ * sizeof(float));
    for (block_bits_ = 7; (slots_ >> block_bits_) * kNodeBytes > std::max(memory, kMiB);) ++block_bits_;
    block_.resize(size_t{1} << block_bits_);
  }
  for (size_t nodes = slots_ >> block_bits_;; nodes = (nodes + kFanOut - 1) / kFanOut) {
    const size_t padded = round_up(nodes, kFanOut);
    levels_.push_back({std::vector<double>(padded),
                       std::vector<float>(padded, INFINITY),
                       std::vector<uint8_t>(padded),
                       {}});
    if (nodes == 1) break;
  }
}

uint64_t MassTree::memory_bytes() const { return pages_.size() + (slots_ >> block_bits_) * kNodeBytes; }

void MassTree::read(uint64_t seq, std::span<float> out) const {
  while (!out.empty()) {
    const uint64_t slot = seq & (slots_ - 1);
    const auto part = out.first(std::min<uint64_t>(out.size(), slots_ - slot));
    if (file_) {
      file_.read(slot * sizeof(float), std::as_writable_bytes(part));
    } else {
      std::copy_n(leaves() + slot, part.size(), part.begin());
    }
    seq += part.size();
    out = out.subspan(part.size());
  }
}

float MassTree::at(uint64_t seq) const {
  float mass = 0;
  read(seq, {&mass, 1});
  return mass;
}

void MassTree::write(uint64_t seq, std::span<const float> masses) {
  while (!masses.empty()) {
    const uint64_t slot = seq & (slots_ - 1);
    // Small writes keep the file's cached pages small, and so later updates cheap.
    const auto part = masses.first(std::min<uint64_t>({masses.size(), slots_ - slot, 8192}));
    if (file_) {
      file_.write(slot * sizeof(float), std::as_bytes(part));
    } else {
      std::ranges::copy(part, leaves() + slot);
    }
    for (uint64_t node = slot >> block_bits_; node << block_bits_ < slot + part.size(); ++node)
      touch(0, node);
    seq += part.size();
    masses = masses.subspan(part.size());
  }
}

void MassTree::fill(uint64_t begin, uint64_t end, float mass) {
  if (begin >= end) return;
  const std::vector<float> same(std::min<uint64_t>(end - begin, 8192), mass);
  for (; begin < end; begin += same.size())
    write(begin, std::span(same).first(std::min<uint64_t>(same.size(), end - begin)));
}

std::span<const float> MassTree::block(size_t index) const {
  if (!file_) return {leaves() + (index << block_bits_), size_t{1} << block_bits_};
  read(index << block_bits_, block_);
  return block_;
}

void MassTree::settle() {
  for (size_t height = 0; height < levels_.size(); ++height) {
    Level& level = levels_[height];
    for (const uint32_t node : level.dirty) {
      std::array<double, 4> sums{};
      std::array<float, 4> least = {INFINITY, INFINITY, INFINITY, INFINITY};
      if (height == 0) {
        const auto masses = block(node);
        for (size_t i = 0; i < masses.size(); i += 4) {
          for (size_t lane = 0; lane < 4; ++lane) {
            sums[lane] += masses[i + lane];
            least[lane] = std::min(least[lane], masses[i + lane] > 0 ? masses[i + lane] : INFINITY);
          }
        }
      } else {
        const Level& below = levels_[height - 1];
        for (size_t lane = 0, child = node * kFanOut; lane < 4; ++lane, ++child) {
          sums[lane] = below.sums[child] + below.sums[child + 4];
          least[lane] = std::min(below.least[child], below.least[child + 4]);
        }
      }
      level.sums[node] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      level.least[node] = std::min(std::min(least[0], least[1]), std::min(least[2], least[3]));
      level.is_dirty[node] = 0;
      if (height + 1 < levels_.size()) touch(height + 1, node / kFanOut);
    }
    level.dirty.clear();
  }
}

double MassTree::mass_before(uint64_t slot) const {
  size_t node = slot >> block_bits_;
  const auto masses = block(node).first(slot - (node << block_bits_));
  double sum = std::accumulate(masses.begin(), masses.end(), 0.0);
  for (const Level& level : levels_) {
    for (size_t sibling = node - node % kFanOut; sibling < node; ++sibling) sum += level.sums[sibling];
    node /= kFanOut;
  }
  return sum;
}

void MassTree::find(uint64_t head, std::span<const double> fractions, std::span<int64_t> seqs,
                    std::span<float> masses) const {
  const double offset = mass_before(head & (slots_ - 1));
  std::vector<double> targets(fractions.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    const double target = offset + fractions[i] * total();
    targets[i] = target >= total() ? target - total() : target;
    seqs[i] = 0;
  }
  // A level at a time, so that the cache misses of different draws overlap.
  for (size_t height = levels_.size() - 1; height-- > 0;) {
    const double* sums = levels_[height].sums.data();
    for (size_t i = 0; i < targets.size(); ++i) {
      const size_t first = seqs[i] * kFanOut;
      seqs[i] = static_cast<int64_t>(first + pick(sums + first, kFanOut, targets[i]));
      if (height > 0) {
        __builtin_prefetch(&levels_[height - 1].sums[seqs[i] * kFanOut]);
        __builtin_prefetch(&levels_[height - 1].sums[seqs[i] * kFanOut + kFanOut - 1]);
      } else if (!file_) {
        __builtin_prefetch(leaves() + (seqs[i] << block_bits_));
      }
    }
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    const auto items = block(seqs[i]);
    const size_t index = pick(items.data(), items.size(), targets[i]);
    masses[i] = items[index];
    seqs[i] = static_cast<int64_t>(head + (((seqs[i] << block_bits_) + index - head) & (slots_ - 1)));
  }
}

}  // namespace replaydb
