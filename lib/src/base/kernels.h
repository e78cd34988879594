#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace replaydb {

using Bytes = std::vector<std::byte>;
using ByteSpan = std::span<const std::byte>;

struct Hash128 {
  uint64_t low = 0;
  uint64_t high = 0;
  bool operator==(const Hash128&) const = default;
};

// The inner loops, compiled once per instruction set. All variants give the same results.
struct Kernels {
  uint64_t (*hash64)(const std::byte* data, size_t size, uint64_t seed);
  Hash128 (*hash128)(const std::byte* data, size_t size);
  void (*exclusive_or)(std::byte* bytes, const std::byte* with, size_t size);
  // Sets bit i of `bits` if the arrays differ at byte i. It writes whole words.
  void (*mark_differences)(const std::byte* a, const std::byte* b, uint64_t* bits, size_t size);
  // Between [pixels][planes] and one array per plane, for items of `item` bytes.
  void (*split_planes)(const std::byte* in, std::byte* out, size_t pixels, size_t planes, size_t item);
  void (*join_planes)(const std::byte* const* in, std::byte* out, size_t pixels, size_t planes, size_t item);
};

extern const Kernels kPortableKernels;
#ifdef __x86_64__
extern const Kernels kAvx2Kernels;
#endif

// The best variant for this CPU.
inline const Kernels& kernels() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") ? kAvx2Kernels : kPortableKernels;
#else
  return kPortableKernels;
#endif
}

inline uint64_t hash64(ByteSpan bytes, uint64_t seed = 0) {
  return kernels().hash64(bytes.data(), bytes.size(), seed);
}

// Rows, tiles and directory entries start with the 32-bit checksum of their other bytes.
inline uint32_t record_checksum(const std::byte* record, size_t size, uint64_t seed) {
  return static_cast<uint32_t>(kernels().hash64(record + 4, size - 4, seed));
}

}  // namespace replaydb
