// Compiled twice: REPLAYDB_KERNELS names the variant. Everything else here has internal linkage and uses no
// inline library code, so that no AVX2 instruction can reach the portable variant through the linker.
#include "base/kernels.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#ifdef __clang__
#define INDEPENDENT_ITERATIONS
#else
#define INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace replaydb {
namespace {

uint64_t hash64_kernel(const std::byte* data, size_t size, uint64_t seed) {
  return XXH3_64bits_withSeed(data, size, seed);
}

Hash128 hash128_kernel(const std::byte* data, size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  return {hash.low64, hash.high64};
}

const uint8_t* as_octets(const std::byte* bytes) { return reinterpret_cast<const uint8_t*>(bytes); }
uint8_t* as_octets(std::byte* bytes) { return reinterpret_cast<uint8_t*>(bytes); }

void exclusive_or(std::byte* bytes, const std::byte* with, size_t size) {
  uint8_t* __restrict left = as_octets(bytes);
  const uint8_t* __restrict right = as_octets(with);
  for (size_t i = 0; i < size; ++i) left[i] ^= right[i];
}

// Of 32 bytes.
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
    // The top bit of each byte that is not zero; the product collects the eight in its top byte.
    const uint64_t tops = (((changed & kLowBits) + kLowBits) | changed) & ~kLowBits;
    bits |= (tops * 0x0002040810204081 >> 56) << at;
  }
  return bits;
#endif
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

// With the plane count a constant, the compiler turns these loops into shuffles.
template <size_t kPlanes>
void split_fixed(const uint8_t* __restrict in, uint8_t* __restrict out, size_t pixels) {
  INDEPENDENT_ITERATIONS
  for (size_t pixel = 0; pixel < pixels; ++pixel) {
    for (size_t plane = 0; plane < kPlanes; ++plane)
      out[plane * pixels + pixel] = in[pixel * kPlanes + plane];
  }
}

template <size_t kPlanes>
void join_fixed(const std::byte* const* in, uint8_t* __restrict out, size_t pixels) {
  const uint8_t* planes[kPlanes];
  for (size_t plane = 0; plane < kPlanes; ++plane) planes[plane] = as_octets(in[plane]);
  INDEPENDENT_ITERATIONS
  for (size_t pixel = 0; pixel < pixels; ++pixel) {
    for (size_t plane = 0; plane < kPlanes; ++plane) out[pixel * kPlanes + plane] = planes[plane][pixel];
  }
}

template <size_t kItem>
void copy_items(const std::byte* in, size_t in_stride, std::byte* out, size_t out_stride, size_t count) {
  for (size_t i = 0; i < count; ++i) __builtin_memcpy(out + i * out_stride, in + i * in_stride, kItem);
}

void copy_strided(const std::byte* in, size_t in_stride, std::byte* out, size_t out_stride, size_t count,
                  size_t item) {
  switch (item) {
    case 1:
      return copy_items<1>(in, in_stride, out, out_stride, count);
    case 2:
      return copy_items<2>(in, in_stride, out, out_stride, count);
    case 4:
      return copy_items<4>(in, in_stride, out, out_stride, count);
    case 8:
      return copy_items<8>(in, in_stride, out, out_stride, count);
    default:
      return copy_items<16>(in, in_stride, out, out_stride, count);
  }
}

void split_planes(const std::byte* in, std::byte* out, size_t pixels, size_t planes, size_t item) {
  if (item == 1 && planes == 2) return split_fixed<2>(as_octets(in), as_octets(out), pixels);
  if (item == 1 && planes == 3) return split_fixed<3>(as_octets(in), as_octets(out), pixels);
  if (item == 1 && planes == 4) return split_fixed<4>(as_octets(in), as_octets(out), pixels);
  for (size_t plane = 0; plane < planes; ++plane) {
    copy_strided(in + plane * item, planes * item, out + plane * pixels * item, item, pixels, item);
  }
}

void join_planes(const std::byte* const* in, std::byte* out, size_t pixels, size_t planes, size_t item) {
  if (item == 1 && planes == 2) return join_fixed<2>(in, as_octets(out), pixels);
  if (item == 1 && planes == 3) return join_fixed<3>(in, as_octets(out), pixels);
  if (item == 1 && planes == 4) return join_fixed<4>(in, as_octets(out), pixels);
  for (size_t plane = 0; plane < planes; ++plane) {
    copy_strided(in[plane], item, out + plane * item, planes * item, pixels, item);
  }
}

}  // namespace

const Kernels REPLAYDB_KERNELS = {hash64_kernel,    hash128_kernel, exclusive_or,
                                  mark_differences, split_planes,   join_planes};

}  // namespace replaydb
