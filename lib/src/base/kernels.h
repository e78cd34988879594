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

// Says which float stands for each byte k from 0 to 255. The enumerators' values are part of the file format.
enum class Levels : uint8_t {
  none,
  divided,     // k / 255
  multiplied,  // k * (1 / 255)
  whole,       // k
};

// The picture codec chooses one predictor for each block of this size.
inline constexpr size_t kBlockBytes = 32;

// Describes a plane to the picture codec. The plane consists of whole blocks, and so does the key frame's
// plane. In memory, each of the two must follow a row of zeros and one more zero byte.
struct Prediction {
  size_t blocks;
  size_t row_bytes;      // at least a block
  const std::byte* key;  // the key frame's plane, or null
};

// Describes the differences between the values of two pictures in one block.
struct BlockError {
  int32_t squares;
  int32_t sum;
  uint16_t values;  // how many the block has
  uint8_t largest;
};

// Sums of squares, over the places where two pictures differ by more than noise.
struct PlaneContrast {
  int64_t difference = 0;
  int64_t unshared_edges = 0;  // the gradients of that difference
  int64_t edges = 0;           // the gradients of both pictures
};

// One term of a weighted sum. The weight is a whole number.
struct Tap {
  uint32_t index;
  float weight;
};

// The weighted sums along one axis. Output i has the taps from starts[i] to starts[i + 1], and at least one.
struct Taps {
  const Tap* taps;
  const uint32_t* starts;
  size_t outputs;
  double weight;  // of each output's taps together
};

// Describes an image whose items are weighted means of another image's items.
struct Resampling {
  Taps rows;         // an index is that of the first item of an input row
  Taps items;        // an index is that of an item in its row
  size_t row_items;  // of the input
};
// Converts a few items at a time between an image's own type and doubles.
struct Conversion {
  void (*widen)(const std::byte* in, double* out, size_t count);
  void (*narrow)(const double* in, std::byte* out, size_t count);
};
inline constexpr size_t kResampledRows = 16;  // at a time

// A matrix whose columns are summed apart, each in a lane of the vectors.
struct Lanes {
  static constexpr size_t kMaxLanes = 384;
  static constexpr size_t kMaxRows = 1 << 16;  // so that the sums of integers are exact

  size_t rows;
  size_t lanes;
  size_t row_items;       // from one row's start to the next
  const double* origins;  // for each lane; whole numbers if the items are integers
};
// The sums of a lane's differences from its origin, without NaN.
struct LaneSums {
  double count;
  double sum;
  double squares;
  double min;
  double max;
};

// The inner loops, which lib/src/kernels compiles once per instruction set. All variants give the same
// results. Any thread may call them.
struct Kernels {
  uint64_t (*hash64)(const std::byte* data, size_t size, uint64_t seed);
  Hash128 (*hash128)(const std::byte* data, size_t size);
  void (*exclusive_or)(std::byte* bytes, const std::byte* with, size_t size);
  // Sets bit i of `bits` if the arrays differ at byte i. It writes whole words.
  void (*mark_differences)(const std::byte* a, const std::byte* b, uint64_t* bits, size_t size);
  // These two convert between [pixels][planes] and one array per plane, for items of `item` bytes. Planes
  // start `pitch` bytes apart.
  void (*split_planes)(const std::byte* in, std::byte* out, size_t pitch, size_t pixels, size_t planes,
                       size_t item);
  void (*join_planes)(const std::byte* const* in, std::byte* out, size_t pixels, size_t planes, size_t item);
  void (*add_bytes)(std::byte* bytes, const std::byte* with, size_t size);
  void (*subtract_bytes)(std::byte* bytes, const std::byte* with, size_t size);

  // Compares a row of blocks, of up to 16 rows and 48 bytes each. The last block may be narrower.
  void (*compare_blocks)(const std::byte* a, const std::byte* b, size_t rows, size_t row_bytes,
                         size_t block_bytes, BlockError* errors);
  // For two pictures of one channel.
  PlaneContrast (*compare_planes)(const std::byte* a, const std::byte* b, size_t size, size_t width);

  // A plane is coded as a control byte for each block, and the packed residuals in `bits`. Both functions
  // return where the residuals end, or null if they do not fit. The decoder may read 16 bytes past `end`. It
  // also prefetches as many bytes as a plane has, from `written_soon`.
  std::byte* (*encode_plane)(const Prediction& how, const std::byte* plane, std::byte* controls,
                             std::byte* bits, const std::byte* limit);
  const std::byte* (*decode_plane)(const Prediction& how, const std::byte* controls, const std::byte* bits,
                                   const std::byte* end, std::byte* plane, const std::byte* written_soon);

  // These two convert between float16 and floats of `item` bytes. Narrowing returns false if a result is
  // infinite.
  void (*widen_halves)(const std::byte* in, std::byte* out, size_t count, size_t item);
  bool (*narrow_to_halves)(const std::byte* in, std::byte* out, size_t count, size_t item);
  // These two convert between floats of `item` bytes and the bytes that the floats stand for.
  void (*nearest_levels)(const std::byte* in, std::byte* out, size_t count, size_t item, Levels levels);
  void (*levels_to_floats)(const std::byte* in, std::byte* out, size_t count, size_t item, Levels levels);
  // Items of 1 or 2 bytes are unsigned integers, and items of 4 or 8 bytes are floats.
  void (*sum_lanes)(const Lanes& how, const std::byte* in, size_t item, LaneSums* sums);

  // Without a `conversion`, items of 1 or 2 bytes are unsigned integers, whose means are rounded exactly, and
  // items of 4 or 8 bytes are floats. `scratch` has room for kResampledRows input rows of doubles.
  void (*resample)(const Resampling& how, size_t item, const Conversion* conversion, const std::byte* in,
                   std::byte* out, std::byte* scratch);
};

namespace portable {
extern const Kernels kKernels;
}
// This variant uses AVX2 or NEON. On other processors it is the portable code again.
namespace vectorised {
extern const Kernels kKernels;
}

// The best variant for this CPU.
inline const Kernels& kernels() {
#if defined(__x86_64__)
  // Every CPU with AVX2 has F16C.
  return __builtin_cpu_supports("avx2") ? vectorised::kKernels : portable::kKernels;
#else
  return vectorised::kKernels;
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
