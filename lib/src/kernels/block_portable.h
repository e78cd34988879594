#pragma once

#include "kernels/packing.h"

// A block of 32 bytes and the picture codec's operations on it, in plain C++. The vectorised versions must
// give the same results. Only prediction.cpp includes this header.
namespace replaydb::REPLAYDB_VARIANT {

struct Block {
  uint8_t at[kBlockBytes];
};

inline Block make_block(auto value_at) {
  Block block;  // NOLINT: the loop sets all of it
  for (size_t i = 0; i < kBlockBytes; ++i) block.at[i] = value_at(i);
  return block;
}

inline Block load_block(const std::byte* from) {
  return make_block([&](size_t i) { return as_octets(from)[i]; });
}
inline void store_block(std::byte* to, Block block) { __builtin_memcpy(to, block.at, kBlockBytes); }
inline Block operator+(Block a, Block b) {
  return make_block([&](size_t i) { return a.at[i] + b.at[i]; });
}
inline Block operator-(Block a, Block b) {
  return make_block([&](size_t i) { return a.at[i] - b.at[i]; });
}
inline Block operator&(Block a, Block b) {
  return make_block([&](size_t i) { return a.at[i] & b.at[i]; });
}

// An exclusive prefix sum: each byte of the result is the sum of the bytes before it.
inline Block sums_before(Block block) {
  uint8_t sum = 0;
  return make_block([&](size_t i) { return (sum += block.at[i]) - block.at[i]; });
}

inline Block repeat_last(Block block) {
  return make_block([&](size_t) { return block.at[kBlockBytes - 1]; });
}

// Returns the control byte of the predictor whose residuals pack smallest. The first predictor wins a tie.
template <size_t kCount>
unsigned cheapest(const Block (&residuals)[kCount]) {
  unsigned best = UINT32_MAX;
  for (unsigned predictor = 0; predictor < kCount; ++predictor) {
    unsigned pair = 0;
    for (size_t half = 0; half < 2; ++half) {
      uint8_t zigzags = 0;
      for (size_t i = 16 * half; i < 16 * half + 16; ++i) {
        const uint8_t residual = residuals[predictor].at[i];
        zigzags |= residual << 1 ^ (residual < 128 ? 0 : 255);
      }
      const unsigned width = 31 - __builtin_clz(2 * zigzags + 1);
      pair |= (width < 7 ? width : 7) << (3 * half);
    }
    const unsigned rank = kPackings.bytes[pair] << 8 | predictor << kPredictorShift | pair;
    best = rank < best ? rank : best;
  }
  return best & 255;
}

// pack() and unpack() may touch 16 bytes from the start of each packed half.
inline void pack(Block residuals, unsigned pair, std::byte* out) {
  for (size_t first = 0; first < kBlockBytes; first += 8) {
    const unsigned width = width_of(pair, first / 16);
    uint64_t bits = 0;
    for (size_t i = 0; i < 8; ++i)
      bits |= uint64_t{static_cast<uint8_t>(residuals.at[first + i] + (1U << width) / 2)} << (i * width);
    __builtin_memcpy(out, &bits, sizeof bits);
    out += width;
  }
}

inline Block unpack(const std::byte* in, unsigned pair) {
  Block residuals;  // NOLINT: the loop sets all of it
  for (size_t first = 0; first < kBlockBytes; first += 8) {
    const unsigned width = width_of(pair, first / 16);
    uint64_t bits = 0;
    __builtin_memcpy(&bits, in, sizeof bits);
    for (size_t i = 0; i < 8; ++i, bits >>= width)
      residuals.at[first + i] = (bits & ((1U << width) - 1)) - (1U << width) / 2;
    in += width;
  }
  return residuals;
}

}  // namespace replaydb::REPLAYDB_VARIANT
