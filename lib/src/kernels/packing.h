#pragma once

#include "kernels/variant.h"

// Constant tables for packing a block of 32 residuals, which are the differences between bytes and their
// predictions. Only this folder includes this header. docs/format.md describes the bytes.
namespace replaydb::REPLAYDB_VARIANT {

// A block's control byte has three bits for the bit width of each 16-byte half, and then the predictor. The
// two widths together are called a pair.
enum Predictor : uint8_t { kAbove, kGradient, kKey, kKeyAndChangeAbove };
inline constexpr unsigned kPredictorShift = 6;
inline constexpr unsigned kWidthPairs = 1U << kPredictorShift;

// A width of seven bits is rare, and leaving it out lets the control fit in one byte.
constexpr unsigned width_of(unsigned pair, size_t half) {
  const unsigned code = pair >> (3 * half) & 7;
  return code == 7 ? 8 : code;
}

// The constants for one pair of widths. Each member has 16 bytes for each half. Eight values of width w take
// w bytes, and are spread over eight bytes in three steps, each of which shifts every second group up.
struct alignas(32) Packing {
  uint8_t spread[32];  // a shuffle that gives each eight values a 64-bit lane
  uint64_t shift_fours[4];
  uint32_t shift_twos[8];
  uint32_t shift_ones[8];
  uint8_t even_mask[32];
  uint8_t odd_mask[32];
  uint8_t bias[32];    // makes a residual of that width unsigned
  uint8_t gather[32];  // undoes `spread`
};

struct Packings {
  Packing of[kWidthPairs]{};
  uint8_t first_bytes[kWidthPairs]{};
  uint8_t bytes[kWidthPairs]{};

  constexpr Packings() {
    constexpr unsigned kZero = 0x80;  // in a shuffle
    for (unsigned pair = 0; pair < kWidthPairs; ++pair) {
      first_bytes[pair] = 2 * width_of(pair, 0);
      bytes[pair] = 2 * (width_of(pair, 0) + width_of(pair, 1));
      for (unsigned i = 0; i < 32; ++i) {
        const unsigned width = width_of(pair, i / 16);
        const unsigned at = i % 16;
        Packing& packing = of[pair];
        packing.spread[i] = at % 8 < width ? at / 8 * width + at % 8 : kZero;
        packing.gather[i] = at < 2 * width ? at / width * 8 + at % width : kZero;
        packing.shift_fours[i / 8] = 32 - 4 * width;
        packing.shift_twos[i / 4] = 16 - 2 * width;
        packing.shift_ones[i / 4] = 8 - width;
        (i % 2 == 0 ? packing.even_mask : packing.odd_mask)[i] = (1U << width) - 1;
        packing.bias[i] = (1U << width) / 2;
      }
    }
  }
};
inline constexpr Packings kPackings;

}  // namespace replaydb::REPLAYDB_VARIANT
