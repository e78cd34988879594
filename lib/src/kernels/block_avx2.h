#pragma once

#include "kernels/packing.h"

// The operations of block_portable.h, with AVX2. Only prediction.cpp includes this header.
namespace replaydb::REPLAYDB_VARIANT {

struct Block {
  __m256i bytes;
};

inline __m256i load_vector(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }
inline Block load_block(const std::byte* from) { return {load_vector(from)}; }
inline void store_block(std::byte* to, Block block) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), block.bytes);
}
inline Block operator+(Block a, Block b) { return {_mm256_add_epi8(a.bytes, b.bytes)}; }
inline Block operator-(Block a, Block b) { return {_mm256_sub_epi8(a.bytes, b.bytes)}; }
inline Block operator&(Block a, Block b) { return {a.bytes & b.bytes}; }

inline __m256i repeat_last_of_halves(__m256i bytes) {
  return _mm256_shuffle_epi8(bytes, _mm256_set1_epi8(15));
}

inline Block sums_before(Block block) {
  __m256i sums = block.bytes;
  constexpr int64_t kSeventh = 0x0707070707070707;
  sums = _mm256_add_epi8(sums, _mm256_slli_epi64(sums, 8));
  sums = _mm256_add_epi8(sums, _mm256_slli_epi64(sums, 16));
  sums = _mm256_add_epi8(sums, _mm256_slli_epi64(sums, 32));
  sums = _mm256_add_epi8(sums, _mm256_shuffle_epi8(sums, _mm256_setr_epi64x(-1, kSeventh, -1, kSeventh)));
  const __m256i totals = repeat_last_of_halves(sums);
  return Block{sums} - block + Block{_mm256_permute2x128_si256(totals, totals, 0x08)};
}

inline Block repeat_last(Block block) {
  return {_mm256_permute4x64_epi64(repeat_last_of_halves(block.bytes), 0xff)};
}

// Zigzag-codes two blocks of residuals, and ORs them down into alternating 32-bit lanes.
inline __m256i fold_zigzags(Block a, Block b) {
  const auto zigzag = [](Block block) {
    return (block + block).bytes ^ _mm256_cmpgt_epi8(_mm256_setzero_si256(), block.bytes);
  };
  return _mm256_unpacklo_epi32(zigzag(a), zigzag(b)) | _mm256_unpackhi_epi32(zigzag(a), zigzag(b));
}

template <size_t kCount>
unsigned cheapest(const Block (&residuals)[kCount]) {
  const __m256i first = fold_zigzags(residuals[0], residuals[1]);
  const __m256i last = fold_zigzags(residuals[kCount - 2], residuals[kCount - 1]);
  // There is one lane for each predictor and each half of the block.
  __m256i zigzags = _mm256_unpacklo_epi64(first, last) | _mm256_unpackhi_epi64(first, last);
  zigzags |= _mm256_srli_epi32(zigzags, 16);
  zigzags |= _mm256_srli_epi32(zigzags, 8);
  const auto look_up = [](__m128i table, __m256i nibbles) {
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), nibbles & _mm256_set1_epi32(15));
  };
  const __m256i widths = _mm256_max_epu8(
      look_up(_mm_setr_epi8(0, 1, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4), zigzags),
      look_up(_mm_setr_epi8(0, 5, 6, 6, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8, 8), _mm256_srli_epi32(zigzags, 4)));
  const __m256i codes = _mm256_sllv_epi32(_mm256_min_epu8(widths, _mm256_set1_epi32(7)),
                                          _mm256_setr_epi32(0, 0, 0, 0, 3, 3, 3, 3));
  const __m256i shares = _mm256_slli_epi32(widths, 8) | codes;
  const __m128i ranks = _mm_add_epi32(_mm256_castsi256_si128(shares), _mm256_extracti128_si256(shares, 1));
  const __m128i predictors =
      _mm_setr_epi16(0, -1, 1 << kPredictorShift, -1, 2 << kPredictorShift, -1, 3 << kPredictorShift, -1);
  return _mm_cvtsi128_si32(_mm_minpos_epu16(ranks | predictors)) & 255;
}

inline void pack(Block residuals, unsigned pair, std::byte* out) {
  const Packing& packing = kPackings.of[pair];
  const __m256i zero = _mm256_setzero_si256();
  __m256i bits = _mm256_add_epi8(residuals.bytes, load_vector(packing.bias));
  bits = (bits & load_vector(packing.even_mask)) |
         _mm256_srlv_epi32(bits & load_vector(packing.odd_mask), load_vector(packing.shift_ones));
  bits = _mm256_blend_epi16(bits, zero, 0xaa) |
         _mm256_srlv_epi32(_mm256_blend_epi16(zero, bits, 0xaa), load_vector(packing.shift_twos));
  bits = _mm256_blend_epi32(bits, zero, 0xaa) |
         _mm256_srlv_epi64(_mm256_blend_epi32(zero, bits, 0xaa), load_vector(packing.shift_fours));
  bits = _mm256_shuffle_epi8(bits, load_vector(packing.gather));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm256_castsi256_si128(bits));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(out + kPackings.first_bytes[pair]),
                   _mm256_extracti128_si256(bits, 1));
}

inline Block unpack(const std::byte* in, unsigned pair) {
  const Packing& packing = kPackings.of[pair];
  __m256i bits = _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(in + kPackings.first_bytes[pair]),
                                     reinterpret_cast<const __m128i*>(in));
  bits = _mm256_shuffle_epi8(bits, load_vector(packing.spread));
  bits = _mm256_blend_epi32(bits, _mm256_sllv_epi64(bits, load_vector(packing.shift_fours)), 0xaa);
  bits = _mm256_blend_epi16(bits, _mm256_sllv_epi32(bits, load_vector(packing.shift_twos)), 0xaa);
  bits = (bits & load_vector(packing.even_mask)) |
         (_mm256_sllv_epi32(bits, load_vector(packing.shift_ones)) & load_vector(packing.odd_mask));
  return {_mm256_sub_epi8(bits, load_vector(packing.bias))};
}

}  // namespace replaydb::REPLAYDB_VARIANT
