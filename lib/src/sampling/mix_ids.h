#pragma once

#include <cstdint>
#include <span>

#include "base/fail.h"

// A mix's ids carry the mix's tag in their high bits, so that they are not mistaken for a store's or another
// mix's. A store's ids have the tag 0. Any thread may call these functions.
namespace replaydb {

inline constexpr int kIdTagShift = 52;
inline constexpr int64_t kUntaggedIdMask = (int64_t{1} << kIdTagShift) - 1;
// A tag has eight bits of a hash, and then the depth of nesting, which counts from 1 to 3 and wraps around.
inline constexpr int64_t kIdTagDepthMask = 3;
inline constexpr int64_t kIdTagHashMask = 0x3fc;

inline int64_t make_id_tag(uint64_t hash, int64_t inner_depth) {
  return static_cast<int64_t>(hash & kIdTagHashMask) | (inner_depth % kIdTagDepthMask + 1);
}

inline bool is_mix_id(int64_t id) {
  const int64_t tag = id >> kIdTagShift;
  return (tag & kIdTagDepthMask) != 0 && (tag & ~(kIdTagHashMask | kIdTagDepthMask)) == 0;
}

// Throws if an id does not come from a source with the tag `tag`. Negative ids are padding.
inline void check_id_tags(std::span<const int64_t> ids, int64_t tag = 0) {
  for (const int64_t id : ids) {
    if (id >> kIdTagShift == tag || id < 0) continue;
    require(tag == 0, "id {} is not of this mix; pass the int64 ids of the mix's own batches", id);
    require(!is_mix_id(id),
            "id {} is of a mix, not of a store; pass it to the mix's update or update_priorities", id);
  }
}

}  // namespace replaydb
