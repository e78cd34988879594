#include "kernels/variant.h"

namespace replaydb::REPLAYDB_VARIANT {
namespace {

// Compares 32 bytes, and sets bit i if the arrays differ at byte i.
uint64_t difference_bits(const std::byte* a, const std::byte* b) {
#ifdef __AVX2__
  const __m256i equal = _mm256_cmpeq_epi8(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(a)),
                                          _mm256_loadu_si256(reinterpret_cast<const __m256i*>(b)));
  return ~static_cast<uint32_t>(_mm256_movemask_epi8(equal));
#else
  constexpr uint64_t kLowBits = 0x7f7f7f7f7f7f7f7f;
  uint64_t bits = 0;
  for (size_t at = 0; at < 32; at += 8) {
    uint64_t left = 0;
    uint64_t right = 0;
    __builtin_memcpy(&left, a + at, 8);
    __builtin_memcpy(&right, b + at, 8);
    const uint64_t changed = left ^ right;
    // `tops` has the top bit of each nonzero byte. The product collects those eight bits in its top byte.
    const uint64_t tops = (((changed & kLowBits) + kLowBits) | changed) & ~kLowBits;
    bits |= (tops * 0x0002040810204081 >> 56) << at;
  }
  return bits;
#endif
}

}  // namespace

void exclusive_or(std::byte* bytes, const std::byte* with, size_t size) {
  uint8_t* __restrict left = as_octets(bytes);
  const uint8_t* __restrict right = as_octets(with);
  for (size_t i = 0; i < size; ++i) left[i] ^= right[i];
}

void add_bytes(std::byte* bytes, const std::byte* with, size_t size) {
  uint8_t* __restrict left = as_octets(bytes);
  const uint8_t* __restrict right = as_octets(with);
  for (size_t i = 0; i < size; ++i) left[i] += right[i];
}

void subtract_bytes(std::byte* bytes, const std::byte* with, size_t size) {
  uint8_t* __restrict left = as_octets(bytes);
  const uint8_t* __restrict right = as_octets(with);
  for (size_t i = 0; i < size; ++i) left[i] -= right[i];
}

void mark_differences(const std::byte* a, const std::byte* b, uint64_t* bits, size_t size) {
  size_t at = 0;
  for (; at + 64 <= size; at += 64)
    bits[at / 64] = difference_bits(a + at, b + at) | difference_bits(a + at + 32, b + at + 32) << 32;
  if (at == size) return;
  uint64_t last = 0;
  for (size_t i = at; i < size; ++i) last |= static_cast<uint64_t>(a[i] != b[i]) << (i - at);
  bits[at / 64] = last;
}

}  // namespace replaydb::REPLAYDB_VARIANT
