#define XXH_INLINE_ALL
#include <xxhash.h>

#include "kernels/variant.h"

namespace replaydb::REPLAYDB_VARIANT {
namespace {

uint64_t hash64_kernel(const std::byte* data, size_t size, uint64_t seed) {
  return XXH3_64bits_withSeed(data, size, seed);
}

Hash128 hash128_kernel(const std::byte* data, size_t size) {
  const XXH128_hash_t hash = XXH3_128bits(data, size);
  return {hash.low64, hash.high64};
}

}  // namespace

const Kernels kKernels = {hash64_kernel,    hash128_kernel, exclusive_or,   mark_differences, split_planes,
                          join_planes,      add_bytes,      subtract_bytes, compare_blocks,   compare_planes,
                          encode_plane,     decode_plane,   widen_halves,   narrow_to_halves, nearest_levels,
                          levels_to_floats, sum_lanes,      resample};

}  // namespace replaydb::REPLAYDB_VARIANT
