#pragma once

#include <sys/random.h>

#include <cstdint>

#include "base/fail.h"

namespace replaydb {

// The SplitMix64 generator. Unlike the standard distributions, it gives the same numbers on every platform.
// Only one thread at a time may use an instance.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(scramble(seed)) {}

  // Returns an independent seed for each `index`.
  static uint64_t derive(uint64_t seed, uint64_t index) {
    return scramble(scramble(seed + kStep) + index * kStep);
  }

  static uint64_t entropy() {
    uint64_t value = 0;
    if (getentropy(&value, sizeof value) != 0) fail<IoError>("the system gives no random bytes");
    return value;
  }

  uint64_t next() { return scramble(state_ += kStep); }

  // Returns a number in [0, bound), with a bias below bound / 2^64.
  uint64_t below(uint64_t bound) {
    return static_cast<uint64_t>((static_cast<__uint128_t>(next()) * bound) >> 64);
  }

  // Returns a number in [0, 1).
  double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  static uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

 private:
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;

  uint64_t state_;
};

}  // namespace replaydb
