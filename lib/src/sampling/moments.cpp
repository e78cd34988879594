#include "sampling/moments.h"

#include <cmath>

#include "schema/dtype.h"

namespace replaydb {
namespace {

bool is_summed_as_integers(DType dtype) {
  return dtype == DType::boolean || dtype == DType::uint8 || dtype == DType::uint16;
}
bool needs_widening(DType dtype) {
  return !is_summed_as_integers(dtype) && dtype != DType::float32 && dtype != DType::float64;
}

void add_sums(LaneSums& total, const LaneSums& more) {
  total = {total.count + more.count, total.sum + more.sum, total.squares + more.squares,
           std::min(total.min, more.min), std::max(total.max, more.max)};
}

}  // namespace

Moments::Moments(const FieldStats& stats)
    : means_(stats.mean.as<double>()),
      squares_(stats.std.as<double>()),
      least_(stats.min.as<double>()),
      most_(stats.max.as<double>()) {
  std::ranges::fill(means_, 0);
  std::ranges::fill(squares_, 0);
  std::ranges::fill(least_, INFINITY);
  std::ranges::fill(most_, -INFINITY);
}

void Moments::add(DType dtype, const std::byte* items, size_t count, size_t run) {
  constexpr size_t kMostWidened = 32 * kKiB;
  if (count == 0) return;
  const size_t each = run > 1 ? run : count / elements();
  const size_t row_items = run > 1 ? 1 : elements();
  const size_t width = std::min(row_items, Lanes::kMaxLanes);
  const size_t most_rows = needs_widening(dtype) ? kMostWidened / width : Lanes::kMaxRows;
  for (size_t first = 0; first < count; first += each * elements()) {
    for (size_t row = 0; row < each; row += most_rows) {
      const size_t rows = std::min(most_rows, each - row);
      for (size_t element = 0; element < elements(); element += width) {
        const std::byte* start = items + (first + element * run + row * row_items) * dtype_size(dtype);
        add_block({dtype, start, rows, row_items, element, std::min(width, elements() - element)});
      }
      seen_ += static_cast<double>(rows);
    }
  }
}

// The sums are of differences from an origin near the values, which limits their rounding errors.
double Moments::origin_of(const Block& block, size_t column) const {
  const size_t element = block.first_element + column;
  if (count_of(element) > 0 && std::isfinite(means_[element]))
    return is_summed_as_integers(block.dtype) ? std::round(means_[element]) : means_[element];
  for (size_t row = 0; row < block.rows; ++row) {
    const double value =
        read_number(block.dtype, block.items + (row * block.row_items + column) * dtype_size(block.dtype));
    if (std::isfinite(value)) return value;
  }
  return 0;
}

void Moments::add_block(Block block) {
  if (needs_widening(block.dtype)) {
    widened_.resize(block.rows * block.elements);
    visit_scalar(block.dtype, [&]<class T>(T) {
      for (size_t row = 0; row < block.rows; ++row) {
        const std::byte* items = block.items + row * block.row_items * sizeof(T);
        for (size_t i = 0; i < block.elements; ++i)
          widened_[row * block.elements + i] = static_cast<double>(load<T>(items + i * sizeof(T)));
      }
    });
    block.dtype = DType::float64;
    block.items = std::as_bytes(std::span(widened_)).data();
    block.row_items = block.elements;
  }
  // Narrow rows are laid side by side, so that the vectors are full. The rows that are left come last.
  const size_t side_by_side =
      block.row_items > block.elements
          ? 1
          : std::bit_floor(std::clamp<size_t>(block.rows / 32, 1, Lanes::kMaxLanes / block.elements));
  const size_t lanes = side_by_side * block.elements;
  std::array<double, Lanes::kMaxLanes> origins;    // NOLINT: only the block's lanes are set and read
  std::array<LaneSums, Lanes::kMaxLanes> sums;     // NOLINT
  std::array<LaneSums, Lanes::kMaxLanes> of_rest;  // NOLINT
  for (size_t lane = 0; lane < lanes; ++lane)
    origins[lane] = lane < block.elements ? origin_of(block, lane) : origins[lane - block.elements];
  const size_t item = dtype_size(block.dtype);
  const size_t rest = block.rows % side_by_side;
  kernels().sum_lanes({block.rows / side_by_side, lanes, side_by_side * block.row_items, origins.data()},
                      block.items, item, sums.data());
  if (rest > 0) {
    kernels().sum_lanes({1, rest * block.elements, 0, origins.data()},
                        block.items + (block.rows - rest) * block.row_items * item, item, of_rest.data());
  }
  for (size_t i = 0; i < block.elements; ++i) {
    for (size_t side = 1; side < side_by_side; ++side) add_sums(sums[i], sums[side * block.elements + i]);
    for (size_t side = 0; side < rest; ++side) add_sums(sums[i], of_rest[side * block.elements + i]);
    merge(block.first_element + i, origins[i], sums[i], static_cast<double>(block.rows));
  }
}

void Moments::merge(size_t element, double origin, const LaneSums& sums, double values) {
  const double before = count_of(element);
  if (sums.count < values) {
    nans_.resize(elements());
    nans_[element] += values - sums.count;
  }
  if (sums.count == 0) return;
  // The earlier values' differences from the origin add up to this, as the origin may have been rounded.
  const double offset = std::isfinite(means_[element]) && before > 0 ? means_[element] - origin : 0;
  const double sum = sums.sum + before * offset;
  const double count = before + sums.count;
  means_[element] = (std::isfinite(means_[element]) ? origin : means_[element]) + sum / count;
  squares_[element] += sums.squares + before * offset * offset - sum / count * sum;
  least_[element] = std::min(least_[element], sums.min);
  most_[element] = std::max(most_[element], sums.max);
}

void Moments::finish() {
  for (size_t i = 0; i < elements(); ++i) {
    squares_[i] = std::sqrt(std::max(squares_[i] / count_of(i), 0.0));
    if (count_of(i) == 0) means_[i] = squares_[i] = least_[i] = most_[i] = NAN;
  }
}

}  // namespace replaydb
