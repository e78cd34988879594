#include "kernels/variant.h"

namespace replaydb::REPLAYDB_VARIANT {
namespace {

constexpr size_t kMostBlockRows = 16;
constexpr size_t kMostBlockBytes = 48;

// The compiler vectorises one long loop far better than sixteen short ones, so the rows are joined first.
template <size_t kRowBytes>
BlockError compare_block(const uint8_t* a, const uint8_t* b, size_t rows, size_t pitch, size_t row_bytes) {
  alignas(32) uint8_t left[kMostBlockRows * kMostBlockBytes];
  alignas(32) uint8_t right[kMostBlockRows * kMostBlockBytes];
  if (kRowBytes != 0) row_bytes = kRowBytes;
  for (size_t row = 0; row < rows; ++row) {
    __builtin_memcpy(left + row * row_bytes, a + row * pitch, row_bytes);
    __builtin_memcpy(right + row * row_bytes, b + row * pitch, row_bytes);
  }
  int32_t squares = 0;
  int32_t sum = 0;
  uint8_t largest = 0;
  for (size_t i = 0; i < rows * row_bytes; ++i) {
    const auto difference = static_cast<int16_t>(left[i] - right[i]);
    const uint8_t distance =
        (left[i] > right[i] ? left[i] : right[i]) - (left[i] < right[i] ? left[i] : right[i]);
    squares += difference * difference;
    sum += difference;
    largest = distance > largest ? distance : largest;
  }
  return {squares, sum, static_cast<uint16_t>(rows * row_bytes), largest};
}

}  // namespace

void compare_blocks(const std::byte* a, const std::byte* b, size_t rows, size_t row_bytes, size_t block_bytes,
                    BlockError* errors) {
  for (size_t at = 0; at < row_bytes; at += block_bytes) {
    const size_t bytes = row_bytes - at < block_bytes ? row_bytes - at : block_bytes;
    const auto compare = bytes == 48 ? compare_block<48> : bytes == 16 ? compare_block<16> : compare_block<0>;
    *errors++ = compare(as_octets(a + at), as_octets(b + at), rows, row_bytes, bytes);
  }
}

PlaneContrast compare_planes(const std::byte* a, const std::byte* b, size_t size, size_t width) {
  constexpr int kNoise = 4;
  constexpr size_t kRun = 4096;  // so that a run's sums fit 32 bits
  const uint8_t* __restrict left = as_octets(a);
  const uint8_t* __restrict right = as_octets(b);
  const size_t diagonal = width + 1;
  PlaneContrast contrast;
  for (size_t first = 0; first + diagonal < size; first += kRun) {
    const size_t end = first + kRun < size - diagonal ? first + kRun : size - diagonal;
    int32_t difference = 0;
    int32_t unshared = 0;
    int32_t edges = 0;
    for (size_t i = first; i < end; ++i) {
      const auto here = static_cast<int16_t>(left[i] - right[i]);
      const auto there = static_cast<int16_t>(left[i + diagonal] - right[i + diagonal]);
      const bool differs = (here > kNoise) | (here < -kNoise) | (there > kNoise) | (there < -kNoise);
      const int16_t mask = differs ? -1 : 0;
      const auto in_left = static_cast<int16_t>((left[i + diagonal] - left[i]) & mask);
      const auto in_right = static_cast<int16_t>((right[i + diagonal] - right[i]) & mask);
      const auto apart = static_cast<int16_t>(in_left - in_right);
      difference += static_cast<int16_t>(here & mask) * here;
      unshared += apart * apart;
      edges += in_left * in_left + in_right * in_right;
    }
    contrast.difference += difference;
    contrast.unshared_edges += unshared;
    contrast.edges += edges;
  }
  return contrast;
}

}  // namespace replaydb::REPLAYDB_VARIANT
