#include "priority/mass_tree.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "base/bytes.h"

namespace replaydb {
namespace {

constexpr uint64_t kNodeBytes = 20;
constexpr size_t kGroup = 16;  // leaves in a cache line
constexpr size_t kWidestTop = 512;
constexpr size_t kMaxStretches = 4096;
constexpr size_t kRecentWrites = 65536;

uint64_t next_tick() {
  static std::atomic<uint64_t> ticks = 0;
  return ++ticks;
}

template <size_t kCount, class T>
double sum_of(const T* items) {
  if constexpr (kCount == 1) {
    return items[0];
  } else {
    return sum_of<kCount / 2>(items) + sum_of<kCount / 2>(items + kCount / 2);
  }
}

// Returns the least positive item, or infinity if there is none. The number of items is a multiple of four.
inline float least_positive(std::span<const float> items) {
  using Lanes = float __attribute__((vector_size(16)));
  const Lanes none = {INFINITY, INFINITY, INFINITY, INFINITY};
  Lanes least = none;
  for (size_t i = 0; i < items.size(); i += 4) {
    auto lanes = load<Lanes>(reinterpret_cast<const std::byte*>(&items[i]));
    lanes = lanes > 0 ? lanes : none;
    least = lanes < least ? lanes : least;
  }
  return std::min(std::min(least[0], least[1]), std::min(least[2], least[3]));
}

// For each draw, finds which of the kCount items from its index on holds its target. The index moves to that
// item, and the target becomes the remainder within the item. Each halving is a coin toss, so it has no
// branch. All draws take one halving before any takes the next, so that no draw waits for the previous
// result.
template <size_t kCount, class T>
void descend(const T* items, std::span<int64_t> indices, std::span<double> targets) {
  for (size_t i = 0; i < indices.size(); ++i) {
    if constexpr (kCount > 1) {
      const double left = sum_of<kCount / 2>(items + indices[i]);
      const int64_t right = targets[i] >= left ? -1 : 0;
      targets[i] -= std::bit_cast<double>(std::bit_cast<int64_t>(left) & right);
      indices[i] += right & static_cast<int64_t>(kCount / 2);
    } else {
      // Rounding can lead past the last item that has mass.
      while (!(items[indices[i]] > 0) && indices[i] > 0) [[unlikely]]
        targets[i] = items[--indices[i]];
    }
  }
  if constexpr (kCount > 1) descend<kCount / 2>(items, indices, targets);
}

int64_t find_in_block(std::span<const float> block, double target) {
  int64_t index = 0;
  for (; index + kGroup < block.size(); index += kGroup) {
    const double sum = sum_of<kGroup>(&block[index]);
    if (target < sum) break;
    target -= sum;
  }
  descend<kGroup>(block.data(), {&index, 1}, {&target, 1});
  return index;
}

}  // namespace

MassTree::MassTree(uint64_t least_slots, uint64_t memory, const Path& scratch_directory)
    : slots_(std::bit_ceil(std::max<uint64_t>(least_slots, 1024))), clock_(next_tick()) {
  if (slots_ * sizeof(float) <= memory) {
    pages_ = Pages(slots_ * sizeof(float));
    pages_.prefer_huge_pages();
  } else {
    file_ = File::scratch(scratch_directory, slots_ * sizeof(float));
    for (block_bits_ = 7; (slots_ >> block_bits_) * kNodeBytes > std::max(memory, 256 * kKiB);) ++block_bits_;
    block_.resize(size_t{1} << block_bits_);
  }
  stretch_bits_ = std::max<unsigned>(block_bits_, std::bit_width((slots_ - 1) / kMaxStretches));
  changed_at_.assign(slots_ >> stretch_bits_, clock_);
  std::vector<size_t> widths = {slots_ >> block_bits_};
  while (widths.back() > kWidestTop) widths.push_back(widths.back() / kFanOut);
  starts_.resize(widths.back() + 1);
  const size_t nodes = std::reduce(widths.begin(), widths.end());
  nodes_ = Pages(nodes * (sizeof(double) + sizeof(float)));
  nodes_.prefer_huge_pages();
  auto* sums = reinterpret_cast<double*>(nodes_.data());
  auto* least = reinterpret_cast<float*>(sums + nodes);
  for (const size_t width : widths) {
    levels_.push_back({sums, least, DirtyNodes(width)});
    sums += width;
    least += width;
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

bool MassTree::each_write_since(Mark& mark, const std::function<void(uint64_t, uint64_t)>& visit) const {
  watched_ = true;
  const Mark last = std::exchange(mark, {identity_, writes_});
  if (last.tree != identity_ || writes_ - last.writes > kRecentWrites) return false;
  for (uint64_t write = last.writes; write < writes_; ++write)
    std::apply(visit, recent_writes_[write % kRecentWrites]);
  return true;
}

void MassTree::write(uint64_t seq, std::span<const float> masses) {
  if (watched_) {
    if (recent_writes_.size() < kRecentWrites) recent_writes_.emplace_back();
    recent_writes_[writes_++ % kRecentWrites] = {seq, seq + masses.size()};
  }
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
      levels_[0].dirty.add(node);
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

inline std::span<const float> MassTree::block(size_t index) const {
  if (!file_) return {leaves() + (index << block_bits_), size_t{1} << block_bits_};
  read(index << block_bits_, block_);
  return block_;
}

void MassTree::settle() {
  if (levels_[0].dirty.empty()) return;
  clock_ = next_tick();
  for (size_t height = 0; height < levels_.size(); ++height) {
    Level& level = levels_[height];
    const std::span<const uint32_t> nodes = level.dirty.take();
    if (height == 0) {
      for (const uint32_t node : nodes) {
        const auto masses = block(node);
        double sum = 0;
        float least = INFINITY;
        for (size_t group = 0; group < masses.size(); group += kGroup) {
          sum += sum_of<kGroup>(&masses[group]);
          least = std::min(least, least_positive(masses.subspan(group, kGroup)));
        }
        level.sums[node] = sum;
        level.least[node] = least;
        changed_at_[node >> (stretch_bits_ - block_bits_)] = clock_;
      }
    } else {
      const Level& below = levels_[height - 1];
      for (const uint32_t node : nodes) {
        level.sums[node] = sum_of<kFanOut>(below.sums + node * kFanOut);
        level.least[node] = least_positive({below.least + node * kFanOut, kFanOut});
      }
    }
    if (height + 1 == levels_.size()) break;
    for (const uint32_t node : nodes) levels_[height + 1].dirty.add(node / kFanOut);
  }
  const Level& top = levels_.back();
  const size_t width = starts_.size() - 1;
  std::partial_sum(top.sums, top.sums + width, starts_.begin() + 1);
  least_ = least_positive({top.least, width});
}

bool MassTree::changed_since(uint64_t clock, uint64_t begin_seq, uint64_t end_seq) const {
  for (uint64_t stretch = begin_seq >> stretch_bits_; stretch << stretch_bits_ < end_seq; ++stretch) {
    if (changed_at_[stretch % changed_at_.size()] > clock) return true;
  }
  return false;
}

double MassTree::mass_before(uint64_t slot) const {
  size_t node = slot >> block_bits_;
  const auto masses = block(node).first(slot - (node << block_bits_));
  double sum = std::accumulate(masses.begin(), masses.end(), 0.0);
  for (const Level& level : std::span(levels_).first(levels_.size() - 1)) {
    for (size_t sibling = node - node % kFanOut; sibling < node; ++sibling) sum += level.sums[sibling];
    node /= kFanOut;
  }
  return starts_[node] + sum;
}

void MassTree::find(uint64_t begin_seq, std::span<const double> fractions, std::span<int64_t> seqs,
                    std::span<float> masses) const {
  const double offset = mass_before(begin_seq & (slots_ - 1));
  const double last = std::nextafter(total(), 0.0);
  std::vector<double> targets(fractions.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    const double target = offset + fractions[i] * total();
    targets[i] = std::min(target >= total() ? target - total() : target, last);
    seqs[i] = 0;
  }
  const auto nodes = seqs.first(targets.size());
  for (auto half = std::ssize(starts_) / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < nodes.size(); ++i) nodes[i] += starts_[nodes[i] + half] <= targets[i] ? half : 0;
  }
  for (size_t i = 0; i < nodes.size(); ++i) targets[i] -= starts_[nodes[i]];
  descend_from(levels_.size() - 1, nodes, targets, masses);
  for (int64_t& slot : nodes) slot = seq_in(slot, begin_seq);
}

void MassTree::descend_from(size_t height, std::span<int64_t> nodes, std::span<double> targets,
                            std::span<float> masses) const {
  const auto enter = [&](const auto* children, int64_t fan_out) {
    for (int64_t& node : nodes) __builtin_prefetch(children + (node *= fan_out));
  };
  while (height-- > 0) {
    enter(levels_[height].sums, kFanOut);
    descend<kFanOut>(levels_[height].sums, nodes, targets);
  }
  if (file_) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      const auto items = block(nodes[i]);
      const int64_t index = find_in_block(items, targets[i]);
      masses[i] = items[index];
      nodes[i] = (nodes[i] << block_bits_) + index;
    }
  } else {
    enter(leaves(), kGroup);
    descend<kGroup>(leaves(), nodes, targets);
    for (size_t i = 0; i < nodes.size(); ++i) masses[i] = leaves()[nodes[i]];
  }
}

MassTree::Range::Range(const MassTree& tree, uint64_t begin_seq, uint64_t end_seq)
    : tree_(&tree), begin_seq_(begin_seq) {
  const auto add = [&](size_t height, uint64_t index, double mass, float least) {
    if (!(mass > 0)) return;
    parts_.push_back({total_, height, static_cast<int64_t>(index)});
    total_ += mass;
    least_ = std::min(least_, least);
  };
  for (uint64_t seq = begin_seq; seq < end_seq;) {
    const uint64_t slot = seq & (tree.slots_ - 1);
    uint64_t width = uint64_t{1} << tree.block_bits_;
    const auto covers = [&](uint64_t slots) { return slot % slots == 0 && slots <= end_seq - seq; };
    if (covers(width)) {
      size_t level = 0;
      for (; level + 1 < tree.levels_.size() && covers(width * kFanOut); ++level) width *= kFanOut;
      add(level + 1, slot / width, tree.levels_[level].sums[slot / width],
          tree.levels_[level].least[slot / width]);
      seq += width;
      continue;
    }
    const auto leaves =
        tree.block(slot / width).subspan(slot % width, std::min(width - slot % width, end_seq - seq));
    for (size_t i = 0; i < leaves.size(); ++i) add(0, slot + i, leaves[i], leaves[i]);
    seq += leaves.size();
  }
}

void MassTree::Range::find(std::span<const double> fractions, std::span<int64_t> seqs,
                           std::span<float> masses) const {
  for (size_t i = 0; i < fractions.size(); ++i) {
    double target = fractions[i] * total_;
    const Part& part = *std::prev(std::ranges::upper_bound(parts_, target, {}, &Part::before));
    target -= part.before;
    int64_t slot = part.index;
    if (part.height > 0) {
      tree_->descend_from(part.height - 1, {&slot, 1}, {&target, 1}, masses.subspan(i));
    } else {
      masses[i] = tree_->at(slot);
    }
    seqs[i] = tree_->seq_in(slot, begin_seq_);
  }
}

}  // namespace replaydb
