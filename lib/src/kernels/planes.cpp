#include "kernels/variant.h"

#ifdef __clang__
#define INDEPENDENT_ITERATIONS
#else
#define INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace replaydb::REPLAYDB_VARIANT {
namespace {

// With the plane count a constant, the compiler turns these loops into shuffles.
template <size_t kPlanes>
void split_fixed(const uint8_t* __restrict in, uint8_t* __restrict out, size_t pitch, size_t pixels) {
  INDEPENDENT_ITERATIONS
  for (size_t pixel = 0; pixel < pixels; ++pixel) {
    for (size_t plane = 0; plane < kPlanes; ++plane) out[plane * pitch + pixel] = in[pixel * kPlanes + plane];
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

#if defined(__AVX2__)
// The compiler's own code for three planes has four times as many shuffles. Here each half of a register
// stands for 16 pixels. One shuffle moves a plane's bytes to the places that they have in any of those
// pixels' three runs of 16 bytes, and each run then takes every third byte from each plane.
struct alignas(32) Thirds {
  uint8_t to_places[3][32]{};
  uint8_t from_places[3][32]{};
  uint8_t every_third[3][32]{};

  constexpr Thirds() {
    for (unsigned plane = 0; plane < 3; ++plane) {
      for (unsigned i = 0; i < 32; ++i) {
        from_places[plane][i] = (3 * i + plane) % 16;
        to_places[plane][i / 16 * 16 + from_places[plane][i]] = i % 16;
        every_third[plane][i] = i % 16 % 3 == plane ? 255 : 0;
      }
    }
  }
};
constexpr Thirds kThirds;

__m256i vector_at(const void* from) { return _mm256_loadu_si256(static_cast<const __m256i*>(from)); }

// Byte i of each half is that of `from[(i + turn) % 3]`.
__m256i take_in_turn(const __m256i* from, size_t turn) {
  const __m256i two = _mm256_blendv_epi8(from[turn], from[(turn + 1) % 3], vector_at(kThirds.every_third[1]));
  return _mm256_blendv_epi8(two, from[(turn + 2) % 3], vector_at(kThirds.every_third[2]));
}

void split_three(const uint8_t* in, uint8_t* out, size_t pitch, size_t pixels) {
  for (; pixels >= 32; pixels -= 32, in += 96, out += 32) {
    const auto* halves = reinterpret_cast<const __m128i*>(in);
    const __m256i runs[] = {_mm256_loadu2_m128i(halves + 3, halves),
                            _mm256_loadu2_m128i(halves + 5, halves + 2),
                            _mm256_loadu2_m128i(halves + 4, halves + 1)};
    for (size_t plane = 0; plane < 3; ++plane) {
      _mm256_storeu_si256(
          reinterpret_cast<__m256i*>(out + plane * pitch),
          _mm256_shuffle_epi8(take_in_turn(runs, (3 - plane) % 3), vector_at(kThirds.from_places[plane])));
    }
  }
  split_fixed<3>(in, out, pitch, pixels);
}

void join_three(const std::byte* const* in, uint8_t* out, size_t pixels) {
  const std::byte* planes[] = {in[0], in[1], in[2]};
  for (; pixels >= 32; pixels -= 32, out += 96) {
    __m256i placed[3];
    for (size_t plane = 0; plane < 3; ++plane) {
      placed[plane] = _mm256_shuffle_epi8(vector_at(planes[plane]), vector_at(kThirds.to_places[plane]));
      planes[plane] += 32;
    }
    const __m256i runs[] = {take_in_turn(placed, 0), take_in_turn(placed, 1), take_in_turn(placed, 2)};
    auto* to = reinterpret_cast<__m256i*>(out);
    _mm256_storeu_si256(to, _mm256_permute2x128_si256(runs[0], runs[1], 0x20));
    _mm256_storeu_si256(to + 1, _mm256_blend_epi32(runs[2], runs[0], 0xf0));
    _mm256_storeu_si256(to + 2, _mm256_permute2x128_si256(runs[1], runs[2], 0x31));
  }
  join_fixed<3>(planes, out, pixels);
}
#else
constexpr auto split_three = split_fixed<3>;
constexpr auto join_three = join_fixed<3>;
#endif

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

}  // namespace

void split_planes(const std::byte* in, std::byte* out, size_t pitch, size_t pixels, size_t planes,
                  size_t item) {
  if (planes == 1) return static_cast<void>(__builtin_memcpy(out, in, pixels * item));
  if (item == 1 && planes == 2) return split_fixed<2>(as_octets(in), as_octets(out), pitch, pixels);
  if (item == 1 && planes == 3) return split_three(as_octets(in), as_octets(out), pitch, pixels);
  if (item == 1 && planes == 4) return split_fixed<4>(as_octets(in), as_octets(out), pitch, pixels);
  for (size_t plane = 0; plane < planes; ++plane) {
    copy_strided(in + plane * item, planes * item, out + plane * pitch, item, pixels, item);
  }
}

void join_planes(const std::byte* const* in, std::byte* out, size_t pixels, size_t planes, size_t item) {
  if (planes == 1) return static_cast<void>(__builtin_memcpy(out, in[0], pixels * item));
  if (item == 1 && planes == 2) return join_fixed<2>(in, as_octets(out), pixels);
  if (item == 1 && planes == 3) return join_three(in, as_octets(out), pixels);
  if (item == 1 && planes == 4) return join_fixed<4>(in, as_octets(out), pixels);
  for (size_t plane = 0; plane < planes; ++plane) {
    copy_strided(in[plane], item, out + plane * item, planes * item, pixels, item);
  }
}

}  // namespace replaydb::REPLAYDB_VARIANT
