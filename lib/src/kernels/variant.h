#pragma once

#include "base/kernels.h"

// This folder is compiled once for each instruction set, in the namespace that REPLAYDB_VARIANT names. It
// uses no inline library code, so that no AVX2 instruction can reach the portable variant through the linker.
// Only this folder includes this header. Other code calls kernels() in base/kernels.h, which says what each
// function does. The functions hold no state.

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(REPLAYDB_NEON)
#include <arm_neon.h>
#endif

namespace replaydb::REPLAYDB_VARIANT {

inline const uint8_t* as_octets(const std::byte* bytes) { return reinterpret_cast<const uint8_t*>(bytes); }
inline uint8_t* as_octets(std::byte* bytes) { return reinterpret_cast<uint8_t*>(bytes); }

// Callers' arrays need not be aligned.
template <class T>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  T value;
};

template <class T>
const Unaligned<T>* items_of(const std::byte* bytes) {
  return reinterpret_cast<const Unaligned<T>*>(bytes);
}
template <class T>
Unaligned<T>* items_of(std::byte* bytes) {
  return reinterpret_cast<Unaligned<T>*>(bytes);
}

void exclusive_or(std::byte* bytes, const std::byte* with, size_t size);
void mark_differences(const std::byte* a, const std::byte* b, uint64_t* bits, size_t size);

void split_planes(const std::byte* in, std::byte* out, size_t pitch, size_t pixels, size_t planes,
                  size_t item);
void join_planes(const std::byte* const* in, std::byte* out, size_t pixels, size_t planes, size_t item);
void add_bytes(std::byte* bytes, const std::byte* with, size_t size);
void subtract_bytes(std::byte* bytes, const std::byte* with, size_t size);

void compare_blocks(const std::byte* a, const std::byte* b, size_t rows, size_t row_bytes, size_t block_bytes,
                    BlockError* errors);
PlaneContrast compare_planes(const std::byte* a, const std::byte* b, size_t size, size_t width);

std::byte* encode_plane(const Prediction& how, const std::byte* plane, std::byte* controls, std::byte* bits,
                        const std::byte* limit);
const std::byte* decode_plane(const Prediction& how, const std::byte* controls, const std::byte* bits,
                              const std::byte* end, std::byte* plane, const std::byte* written_soon);

void widen_halves(const std::byte* in, std::byte* out, size_t count, size_t item);
bool narrow_to_halves(const std::byte* in, std::byte* out, size_t count, size_t item);
void nearest_levels(const std::byte* in, std::byte* out, size_t count, size_t item, Levels levels);
void levels_to_floats(const std::byte* in, std::byte* out, size_t count, size_t item, Levels levels);
void sum_lanes(const Lanes& how, const std::byte* in, size_t item, LaneSums* sums);

void resample(const Resampling& how, size_t item, const Conversion* conversion, const std::byte* in,
              std::byte* out, std::byte* scratch);

}  // namespace replaydb::REPLAYDB_VARIANT
