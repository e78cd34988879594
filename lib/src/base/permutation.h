#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/random.h"

namespace replaydb {

// A random order of the numbers below `size` that takes no memory: a Feistel network over the next power of
// four, applied again while it leads past the end. It is immutable, so any thread may read it.
class Permutation {
 public:
  Permutation(uint64_t size, uint64_t seed)
      : size_(size), half_bits_(std::max<int>((std::bit_width(size) + 1) / 2, 4)) {
    for (uint64_t round = 0; uint64_t & key : keys_) key = Random::derive(seed, round++);
  }

  uint64_t operator[](uint64_t index) const {
    const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
    do {
      uint64_t left = index >> half_bits_;
      uint64_t right = index & mask;
      for (const uint64_t key : keys_)
        left = std::exchange(right, left ^ (Random::scramble(key + right) & mask));
      index = left << half_bits_ | right;
    } while (index >= size_);
    return index;
  }

 private:
  uint64_t size_;
  int half_bits_;
  std::array<uint64_t, 6> keys_{};
};

}  // namespace replaydb
