#include "kernels/variant.h"

namespace replaydb::REPLAYDB_VARIANT {
namespace {

constexpr uint32_t kHalfInfinity = 0x7c00;
constexpr uint32_t kFloatInfinity = 0x7f800000;
constexpr uint32_t kRebias = (127 - 15) << 23;

// Both conversions treat a NaN as the CPUs do: it becomes quiet, and keeps as much of its payload as fits.
float float_of_half(uint32_t half) {
  const uint32_t size = half & 0x7fff;
  uint32_t bits = (size << 13) + kRebias;
  if (size < 0x400) bits = __builtin_bit_cast(uint32_t, static_cast<float>(size) * 0x1p-24F);
  if (size >= kHalfInfinity) bits = size << 13 | kFloatInfinity | (size > kHalfInfinity ? 0x400000 : 0);
  return __builtin_bit_cast(float, bits | (half & 0x8000) << 16);
}

uint16_t half_of_float(float value) {
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t size = bits & 0x7fffffff;
  uint32_t half = (size - kRebias + 0xfff + (size >> 13 & 1)) >> 13;
  // The last bit of a float near 0.5 is worth float16's smallest step, so adding 0.5 rounds a subnormal
  // correctly.
  if (size < kRebias + (1 << 23)) half = __builtin_bit_cast(uint32_t, __builtin_fabsf(value) + 0.5F) & 0x7ff;
  if (half > kHalfInfinity) half = kHalfInfinity;
  if (size > kFloatInfinity) half |= 0x200 | (size >> 13 & 0x3ff);
  return half | (bits >> 16 & 0x8000);
}

void halves_to_floats(const std::byte* in, std::byte* out, size_t count) {
  size_t i = 0;
#if defined(__AVX2__)
  for (; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(reinterpret_cast<float*>(out + 4 * i),
                     _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in + 2 * i))));
  }
#elif defined(REPLAYDB_NEON)
  for (; i + 4 <= count; i += 4)
    vst1q_u8(as_octets(out + 4 * i),
             vreinterpretq_u8_f32(vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(as_octets(in + 2 * i))))));
#endif
  for (; i < count; ++i) items_of<float>(out)[i].value = float_of_half(items_of<uint16_t>(in)[i].value);
}

void floats_to_halves(const std::byte* in, std::byte* out, size_t count) {
  size_t i = 0;
#if defined(__AVX2__)
  for (; i + 8 <= count; i += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 2 * i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(reinterpret_cast<const float*>(in + 4 * i)),
                                     _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(REPLAYDB_NEON)
  for (; i + 4 <= count; i += 4)
    vst1_u8(as_octets(out + 2 * i),
            vreinterpret_u8_f16(vcvt_f16_f32(vreinterpretq_f32_u8(vld1q_u8(as_octets(in + 4 * i))))));
#endif
  for (; i < count; ++i) items_of<uint16_t>(out)[i].value = half_of_float(items_of<float>(in)[i].value);
}

// For conversions that go through float32. Calls `convert` for each run of items, with a scratch buffer, the
// index of the run's first item and the run's length.
void through_floats(size_t count, auto convert) {
  constexpr size_t kRun = 512;
  alignas(32) std::byte floats[kRun * sizeof(float)];
  for (size_t first = 0; first < count; first += kRun)
    convert(floats, first, count - first < kRun ? count - first : kRun);
}

// Rounds to odd: the float's last bit is set if any dropped bit was. Rounding that float to float16 then
// gives the same result as rounding the double directly.
void doubles_to_odd_floats(const std::byte* in, std::byte* out, size_t count) {
  constexpr uint64_t kDropped = (uint64_t{1} << 29) - 1;
  for (size_t i = 0; i < count; ++i) {
    const uint64_t bits = items_of<uint64_t>(in)[i].value;
    items_of<float>(out)[i].value =
        static_cast<float>(__builtin_bit_cast(double, (bits | ((bits & kDropped) + kDropped)) & ~kDropped));
  }
}

template <class T>
void nearest_levels_of(const std::byte* __restrict in, std::byte* __restrict out, size_t count,
                       Levels levels) {
  const T scale = levels == Levels::whole ? 1 : 255;
  for (size_t i = 0; i < count; ++i) {
    T level = items_of<T>(in)[i].value * scale + T{0.5};
    level = level > 0 ? level : 0;
    level = level < 255 ? level : 255;
    as_octets(out)[i] = static_cast<int32_t>(level);
  }
}

template <class T>
void levels_to(const std::byte* __restrict in, std::byte* __restrict out, size_t count, Levels levels,
               T step = T{1} / 255) {
  if (levels == Levels::divided) {
    for (size_t i = 0; i < count; ++i) items_of<T>(out)[i].value = static_cast<T>(as_octets(in)[i]) / 255;
    return;
  }
  const T factor = levels == Levels::whole ? 1 : step;
  for (size_t i = 0; i < count; ++i) items_of<T>(out)[i].value = static_cast<T>(as_octets(in)[i]) * factor;
}

}  // namespace

void widen_halves(const std::byte* in, std::byte* out, size_t count, size_t item) {
  if (item == sizeof(float)) return halves_to_floats(in, out, count);
  through_floats(count, [&](std::byte* floats, size_t first, size_t run) {
    halves_to_floats(in + 2 * first, floats, run);
    for (size_t i = 0; i < run; ++i)
      items_of<double>(out)[first + i].value = items_of<float>(floats)[i].value;
  });
}

bool narrow_to_halves(const std::byte* in, std::byte* out, size_t count, size_t item) {
  if (item == sizeof(float)) {
    floats_to_halves(in, out, count);
  } else {
    through_floats(count, [&](std::byte* floats, size_t first, size_t run) {
      doubles_to_odd_floats(in + first * item, floats, run);
      floats_to_halves(floats, out + 2 * first, run);
    });
  }
  uint16_t infinite = 0;
  for (size_t i = 0; i < count; ++i)
    infinite |= (items_of<uint16_t>(out)[i].value & 0x7fff) == kHalfInfinity ? 1 : 0;
  return infinite == 0;
}

void nearest_levels(const std::byte* in, std::byte* out, size_t count, size_t item, Levels levels) {
  if (item == sizeof(float)) return nearest_levels_of<float>(in, out, count, levels);
  if (item == sizeof(double)) return nearest_levels_of<double>(in, out, count, levels);
  through_floats(count, [&](std::byte* floats, size_t first, size_t run) {
    halves_to_floats(in + 2 * first, floats, run);
    nearest_levels_of<float>(floats, out + first, run, levels);
  });
}

void levels_to_floats(const std::byte* in, std::byte* out, size_t count, size_t item, Levels levels) {
  if (item == sizeof(float)) return levels_to<float>(in, out, count, levels);
  if (item == sizeof(double)) return levels_to<double>(in, out, count, levels);
  through_floats(count, [&](std::byte* floats, size_t first, size_t run) {
    levels_to<float>(in + first, floats, run, levels, float_of_half(half_of_float(1.0F / 255)));
    floats_to_halves(floats, out + 2 * first, run);
  });
}

}  // namespace replaydb::REPLAYDB_VARIANT
