#pragma once

#include "base/bytes.h"
#include "replaydb/sampler.h"

namespace replaydb {

// Sums the mean, the standard deviation, the least and the largest value of each element of a field, and
// leaves NaN out. It works directly in the arrays of the result, since those take many times the size of a
// large field. One thread at a time.
class Moments {
 public:
  Moments() = default;
  // The arrays of `stats` must be float64, with an item for each element.
  explicit Moments(const FieldStats& stats);

  [[nodiscard]] size_t elements() const { return means_.size(); }
  // The items cycle through the elements, with `run` consecutive items for each element.
  void add(DType dtype, const std::byte* items, size_t count, size_t run);
  // Until this is called, `std` holds the sum of the squared differences from the mean.
  void finish();

 private:
  // Some values of some consecutive elements, as a matrix with a column for each element.
  struct Block {
    DType dtype;
    const std::byte* items;
    size_t rows;
    size_t row_items;
    size_t first_element;
    size_t elements;
  };

  [[nodiscard]] double count_of(size_t element) const { return seen_ - (nans_.empty() ? 0 : nans_[element]); }
  void add_block(Block block);
  [[nodiscard]] double origin_of(const Block& block, size_t column) const;
  void merge(size_t element, double origin, const LaneSums& sums, double values);

  std::span<double> means_;
  std::span<double> squares_;
  std::span<double> least_;
  std::span<double> most_;
  double seen_ = 0;           // how many values each element has had
  std::vector<double> nans_;  // how many of them were NaN, by element; empty until the first NaN
  std::vector<double> widened_;
};

}  // namespace replaydb
