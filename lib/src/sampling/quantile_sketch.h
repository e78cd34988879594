#pragma once

#include <cmath>

#include "base/bytes.h"

namespace replaydb {

// Estimates the quantiles of any number of values in bounded memory, as Greenwald and Khanna do. No estimate
// is off by more than 0.0005 in rank. Up to 2,000 values, and for items of one byte, the results are exact.
// One thread at a time.
class QuantileSketch {
 public:
  // Estimates the most memory that a sketch of `values` items of `item_bytes` each takes.
  static size_t most_bytes(uint64_t values, size_t item_bytes);

  // Adds `count` items that lie `stride` items apart, and leaves NaN out. All calls must have the same T.
  template <class T>
  void add(const std::byte* items, size_t count, size_t stride) {
    if constexpr (sizeof(T) == 1) {
      byte_counts_.resize(256);
      least_byte_ = std::is_signed_v<T> ? -128 : 0;
      for (size_t i = 0; i < count; ++i) ++byte_counts_[load<T>(items + i * stride) - least_byte_];
    } else {
      for (size_t i = 0; i < count; ++i) {
        const auto value = static_cast<double>(load<T>(items + i * stride * sizeof(T)));
        if (!std::isnan(value)) unsorted_.push_back(value);
        if (unsorted_.size() == kMostUnsorted) merge_unsorted();
      }
    }
  }

  // Interpolates between neighbouring values, as NumPy does. Returns NaN if there is no value.
  double quantile(double fraction);

 private:
  static constexpr size_t kMostUnsorted = 2048;

  // A value whose rank is at least the sum of the gaps up to its own, and at most `slack` more.
  struct Entry {
    double value;
    uint64_t gap;
    uint64_t slack;
  };

  void merge_unsorted();
  void list_bytes();
  [[nodiscard]] double value_at(uint64_t rank) const;  // the least value has rank 1

  std::vector<double> unsorted_;
  std::vector<Entry> entries_;  // ascending
  uint64_t count_ = 0;          // of the values that the entries stand for
  std::vector<uint64_t> byte_counts_;
  int least_byte_ = 0;
};

}  // namespace replaydb
