#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "format/segment_format.h"

namespace replaydb {

// What a segment can be looked up by.
enum class Lookup : uint8_t { seq, id, address };
inline constexpr std::array kLookups = {Lookup::seq, Lookup::id, Lookup::address};

// Returns the last index whose key is at most `key`, or 0. The search is branch-free, since lookups are
// random. It takes as many rounds as a list of `most_keys` would, so that the CPU predicts the loop's end
// even when the lists differ in length.
size_t last_not_above(size_t count, const auto& key_at, uint64_t key, size_t most_keys = 0) {
  size_t base = 0;
  for (size_t longest = std::max(most_keys, count); longest > 1; longest -= longest / 2) {
    const size_t half = count / 2;
    base += key_at(base + half) <= key ? half : 0;
    count -= half;
  }
  return base;
}

// Where the spans of seqs, ids or addresses begin, and which item has each span. An item is a segment or a
// SegmentSummary. No two items have the same id or address.
struct KeyList {
  std::vector<uint64_t> keys;  // ascending
  std::vector<uint32_t> items;

  // The only item that may have `key`.
  [[nodiscard]] std::optional<uint32_t> find(uint64_t key, size_t most_keys = 0) const {
    if (keys.empty()) return {};
    return items[last_not_above(keys.size(), [&](size_t index) { return keys[index]; }, key, most_keys)];
  }
};

// A KeyList for each kind of Lookup. Immutable once built, so any thread may read it.
class KeyIndex {
 public:
  KeyIndex() = default;
  KeyIndex(size_t count, const auto& item_at) {
    std::array<std::vector<std::pair<uint64_t, uint32_t>>, kLookups.size()> found;
    auto& [seqs, ids, addresses] = found;
    for (uint32_t i = 0; i < count; ++i) {
      const auto& item = item_at(i);
      seqs.emplace_back(item.first_seq, i);
      for (const IdSpan& span : item.ids) ids.emplace_back(span.first, i);
      for (const HeapSpan& span : item.heap) {
        if (span.begin < span.end) addresses.emplace_back(span.begin, i);
      }
    }
    for (size_t i = 0; i < found.size(); ++i) {
      if (!std::ranges::is_sorted(found[i])) std::ranges::sort(found[i]);
      for (const auto& [key, item] : found[i]) {
        columns_[i].keys.push_back(key);
        columns_[i].items.push_back(item);
      }
    }
  }

  const KeyList& operator[](Lookup by) const { return columns_[static_cast<size_t>(by)]; }

 private:
  std::array<KeyList, kLookups.size()> columns_;
};

}  // namespace replaydb
