#include "sampling/quantile_sketch.h"

#include <boost/sort/pdqsort/pdqsort.hpp>

namespace replaydb {
namespace {

// No entry's gap and slack together exceed this share of the values, which is twice the error in rank.
constexpr uint64_t kValuesPerGap = 1000;
// Random, sorted, drifting and heavy-tailed series all keep fewer entries than this.
constexpr size_t kUsualMostEntries = 2500;

}  // namespace

size_t QuantileSketch::most_bytes(uint64_t values, size_t item_bytes) {
  if (item_bytes == 1) return sizeof(QuantileSketch) + 256 * sizeof(uint64_t);
  return sizeof(QuantileSketch) + std::min<uint64_t>(2 * values, kMostUnsorted) * sizeof(double) +
         std::min<uint64_t>(values, kUsualMostEntries) * sizeof(Entry);
}

void QuantileSketch::merge_unsorted() {
  boost::sort::pdqsort_branchless(unsorted_.begin(), unsorted_.end());
  count_ += unsorted_.size();
  const uint64_t widest = (count_ - 1) / kValuesPerGap;
  std::vector<Entry> merged(entries_.size() + unsorted_.size());
  size_t size = 0;
  // An entry takes the place of the one before it if the two fit one gap. The least value always stays.
  const auto append = [&](Entry entry) {
    if (size > 1 && merged[size - 1].gap + entry.gap + entry.slack <= widest) entry.gap += merged[--size].gap;
    merged[size++] = entry;
  };
  auto value = unsorted_.begin();
  for (const Entry& entry : entries_) {
    for (; value != unsorted_.end() && *value < entry.value; ++value)
      append({*value, 1, entry.gap + entry.slack - 1});
    append(entry);
  }
  for (; value != unsorted_.end(); ++value) append({*value, 1, 0});
  entries_.assign(merged.data(), merged.data() + size);
  unsorted_.clear();
}

// Gives each byte an entry at its first rank and one at its last, so that value_at() finds it for all of
// them.
void QuantileSketch::list_bytes() {
  for (int byte = least_byte_; const uint64_t count : std::exchange(byte_counts_, {})) {
    const double value = byte++;
    if (count > 0) entries_.push_back({value, 1, 0});
    if (count > 1) entries_.push_back({value, count - 1, 0});
    count_ += count;
  }
}

double QuantileSketch::value_at(uint64_t rank) const {
  double nearest = NAN;
  int64_t least_error = INT64_MAX;
  for (int64_t ahead = -static_cast<int64_t>(rank); const Entry& entry : entries_) {
    ahead += static_cast<int64_t>(entry.gap);
    const int64_t error = std::max(-ahead, ahead + static_cast<int64_t>(entry.slack));
    if (error < least_error) std::tie(nearest, least_error) = std::pair(entry.value, error);
  }
  return nearest;
}

double QuantileSketch::quantile(double fraction) {
  if (!unsorted_.empty()) merge_unsorted();
  list_bytes();
  if (count_ == 0) return NAN;
  const double position = fraction * static_cast<double>(count_ - 1);
  const auto below = static_cast<uint64_t>(position);
  const double share = position - static_cast<double>(below);
  const double low = value_at(below + 1);
  if (share == 0 || std::isinf(low)) return low;
  const double high = value_at(below + 2);
  return std::isinf(high) ? high : std::lerp(low, high, share);
}

}  // namespace replaydb
