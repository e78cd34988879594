#pragma once

#include "kernels/packing.h"

// The operations of block_portable.h, with NEON. Only prediction.cpp includes this header.
namespace replaydb::REPLAYDB_VARIANT {

struct Block {
  uint8x16_t half[2];
};

inline Block load_block(const std::byte* from) {
  return {{vld1q_u8(as_octets(from)), vld1q_u8(as_octets(from) + 16)}};
}
inline void store_block(std::byte* to, Block block) {
  vst1q_u8(as_octets(to), block.half[0]);
  vst1q_u8(as_octets(to) + 16, block.half[1]);
}
inline Block operator+(Block a, Block b) { return {{a.half[0] + b.half[0], a.half[1] + b.half[1]}}; }
inline Block operator-(Block a, Block b) { return {{a.half[0] - b.half[0], a.half[1] - b.half[1]}}; }
inline Block operator&(Block a, Block b) { return {{a.half[0] & b.half[0], a.half[1] & b.half[1]}}; }

inline uint8x16_t running_sums(uint8x16_t sums) {
  const uint8x16_t zero = vdupq_n_u8(0);
  sums += vextq_u8(zero, sums, 15);
  sums += vextq_u8(zero, sums, 14);
  sums += vextq_u8(zero, sums, 12);
  return sums + vextq_u8(zero, sums, 8);
}

inline Block sums_before(Block block) {
  const uint8x16_t first = running_sums(block.half[0]);
  return Block{{first, running_sums(block.half[1]) + vdupq_laneq_u8(first, 15)}} - block;
}

inline Block repeat_last(Block block) {
  const uint8x16_t last = vdupq_laneq_u8(block.half[1], 15);
  return {{last, last}};
}

inline uint8x16_t zigzag(uint8x16_t residuals) {
  return (residuals + residuals) ^ vcltzq_s8(vreinterpretq_s8_u8(residuals));
}

template <size_t kCount>
unsigned cheapest(const Block (&residuals)[kCount]) {
  const auto fold = [](Block block) { return vpmaxq_u8(zigzag(block.half[0]), zigzag(block.half[1])); };
  const uint8x16_t quarters = vpmaxq_u8(vpmaxq_u8(fold(residuals[0]), fold(residuals[1])),
                                        vpmaxq_u8(fold(residuals[kCount - 2]), fold(residuals[kCount - 1])));
  // There is one byte for each predictor and each half of the block.
  const uint8x8_t largest = vget_low_u8(vpmaxq_u8(quarters, quarters));
  const uint8x8_t codes = vmin_u8(vdup_n_u8(8) - vclz_u8(largest), vdup_n_u8(7));
  const uint8x8_t widths = codes - vceq_u8(codes, vdup_n_u8(7));
  const uint16x4_t pairs = vpaddl_u8(codes * uint8x8_t{1, 8, 1, 8, 1, 8, 1, 8});
  const uint16x4_t predictors = vshl_n_u16((uint16x4_t{0, 1, 2, 3}), kPredictorShift);
  return vminv_u16(vshl_n_u16(vpaddl_u8(widths), 8) | predictors | pairs) & 255;
}

// The shifts of the three steps that pack or unpack one half of a block (see Packing).
struct Shifts {
  Shifts(const Packing& packing, size_t half)
      : ones(vreinterpretq_s32_u32(vld1q_u32(packing.shift_ones + 4 * half))),
        twos(vreinterpretq_s32_u32(vld1q_u32(packing.shift_twos + 4 * half))),
        fours(vreinterpretq_s64_u64(vld1q_u64(packing.shift_fours + 2 * half))) {}
  int32x4_t ones;
  int32x4_t twos;
  int64x2_t fours;
};

inline void pack(Block residuals, unsigned pair, std::byte* out) {
  const Packing& packing = kPackings.of[pair];
  for (size_t half = 0; half < 2; ++half) {
    const Shifts shifts(packing, half);
    const uint32x4_t ones = vreinterpretq_u32_u8(residuals.half[half] + vld1q_u8(packing.bias + 16 * half));
    const uint32x4_t twos = (ones & 0x00ff00ffU) | vshlq_u32(ones & 0xff00ff00U, -shifts.ones);
    const uint64x2_t fours =
        vreinterpretq_u64_u32((twos & 0xffffU) | vshlq_u32(twos & 0xffff0000U, -shifts.twos));
    const uint64x2_t eights = (fours & UINT32_MAX) | vshlq_u64(fours & ~uint64_t{UINT32_MAX}, -shifts.fours);
    vst1q_u8(as_octets(out) + half * kPackings.first_bytes[pair],
             vqtbl1q_u8(vreinterpretq_u8_u64(eights), vld1q_u8(packing.gather + 16 * half)));
  }
}

inline Block unpack(const std::byte* in, unsigned pair) {
  const Packing& packing = kPackings.of[pair];
  const auto unpack_half = [&](size_t half) {
    const Shifts shifts(packing, half);
    const uint64x2_t eights = vreinterpretq_u64_u8(vqtbl1q_u8(
        vld1q_u8(as_octets(in) + half * kPackings.first_bytes[pair]), vld1q_u8(packing.spread + 16 * half)));
    const uint32x4_t fours =
        vreinterpretq_u32_u64(vbslq_u64(vdupq_n_u64(UINT32_MAX), eights, vshlq_u64(eights, shifts.fours)));
    const uint32x4_t twos = vbslq_u32(vdupq_n_u32(0xffff), fours, vshlq_u32(fours, shifts.twos));
    const uint8x16_t even = vreinterpretq_u8_u32(twos) & vld1q_u8(packing.even_mask + 16 * half);
    const uint8x16_t odd =
        vreinterpretq_u8_u32(vshlq_u32(twos, shifts.ones)) & vld1q_u8(packing.odd_mask + 16 * half);
    return (even | odd) - vld1q_u8(packing.bias + 16 * half);
  };
  return {{unpack_half(0), unpack_half(1)}};
}

}  // namespace replaydb::REPLAYDB_VARIANT
