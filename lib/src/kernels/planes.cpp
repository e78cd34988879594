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
  if (item == 1 && planes == 3) return split_fixed<3>(as_octets(in), as_octets(out), pitch, pixels);
  if (item == 1 && planes == 4) return split_fixed<4>(as_octets(in), as_octets(out), pitch, pixels);
  for (size_t plane = 0; plane < planes; ++plane) {
    copy_strided(in + plane * item, planes * item, out + plane * pitch, item, pixels, item);
  }
}

void join_planes(const std::byte* const* in, std::byte* out, size_t pixels, size_t planes, size_t item) {
  if (planes == 1) return static_cast<void>(__builtin_memcpy(out, in[0], pixels * item));
  if (item == 1 && planes == 2) return join_fixed<2>(in, as_octets(out), pixels);
  if (item == 1 && planes == 3) return join_fixed<3>(in, as_octets(out), pixels);
  if (item == 1 && planes == 4) return join_fixed<4>(in, as_octets(out), pixels);
  for (size_t plane = 0; plane < planes; ++plane) {
    copy_strided(in[plane], item, out + plane * item, planes * item, pixels, item);
  }
}

}  // namespace replaydb::REPLAYDB_VARIANT
