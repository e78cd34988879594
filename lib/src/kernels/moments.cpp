#include "kernels/variant.h"

namespace replaydb::REPLAYDB_VARIANT {
namespace {

// Calls `add(first, count)` with a few rows at a time, so that a lane's sums are loaded and stored less
// often.
template <size_t kCount>
struct RowCount {
  static constexpr size_t kValue = kCount;
};
void each_few_rows(size_t rows, const auto& add) {
  size_t row = 0;
  for (; row + 4 <= rows; row += 4) add(row, RowCount<4>());
  for (; row < rows; ++row) add(row, RowCount<1>());
}

template <class T, class Square>
void sum_integers(const Lanes how, const std::byte* in, LaneSums* out) {
  uint32_t sums[Lanes::kMaxLanes];
  Square squares[Lanes::kMaxLanes];
  T least[Lanes::kMaxLanes];
  T most[Lanes::kMaxLanes];
  for (size_t lane = 0; lane < how.lanes; ++lane) {
    squares[lane] = sums[lane] = most[lane] = 0;
    least[lane] = static_cast<T>(-1);
  }
  each_few_rows(how.rows, [&](size_t first, auto count) {
    const auto* items = items_of<T>(in) + first * how.row_items;
    for (size_t lane = 0; lane < how.lanes; ++lane) {
      for (size_t row = 0; row < count.kValue; ++row) {
        const T value = items[row * how.row_items + lane].value;
        sums[lane] += value;
        squares[lane] += uint32_t{value} * value;
        least[lane] = value < least[lane] ? value : least[lane];
        most[lane] = value > most[lane] ? value : most[lane];
      }
    }
  });
  const auto rows = static_cast<int64_t>(how.rows);
  for (size_t lane = 0; lane < how.lanes; ++lane) {
    const auto origin = static_cast<int64_t>(how.origins[lane]);
    const int64_t sum = sums[lane] - rows * origin;
    const int64_t shifted = static_cast<int64_t>(squares[lane]) - origin * (sums[lane] + sum);
    out[lane] = {static_cast<double>(rows), static_cast<double>(sum), static_cast<double>(shifted),
                 static_cast<double>(least[lane]), static_cast<double>(most[lane])};
  }
}

template <class T>
void sum_floats(const Lanes how, const std::byte* in, LaneSums* out) {
  double sums[Lanes::kMaxLanes];
  double squares[Lanes::kMaxLanes];
  double origins[Lanes::kMaxLanes];
  T counts[Lanes::kMaxLanes];
  T least[Lanes::kMaxLanes];
  T most[Lanes::kMaxLanes];
  for (size_t lane = 0; lane < how.lanes; ++lane) {
    sums[lane] = squares[lane] = counts[lane] = 0;
    origins[lane] = how.origins[lane];
    least[lane] = __builtin_inff();
    most[lane] = -__builtin_inff();
  }
  each_few_rows(how.rows, [&](size_t first, auto count) {
    const auto* items = items_of<T>(in) + first * how.row_items;
    for (size_t lane = 0; lane < how.lanes; ++lane) {
      for (size_t row = 0; row < count.kValue; ++row) {
        const T value = items[row * how.row_items + lane].value;
        const double difference = value - origins[lane];
        const double counted = __builtin_isnan(difference) ? 0 : difference;
        counts[lane] += __builtin_isnan(value) ? T{0} : T{1};
        sums[lane] += counted;
        squares[lane] += counted * counted;
        least[lane] = value < least[lane] ? value : least[lane];
        most[lane] = value > most[lane] ? value : most[lane];
      }
    }
  });
  for (size_t lane = 0; lane < how.lanes; ++lane)
    out[lane] = {counts[lane], sums[lane], squares[lane], least[lane], most[lane]};
}

}  // namespace

void sum_lanes(const Lanes& how, const std::byte* in, size_t item, LaneSums* sums) {
  if (item == 1) return sum_integers<uint8_t, uint32_t>(how, in, sums);
  if (item == 2) return sum_integers<uint16_t, uint64_t>(how, in, sums);
  (item == 4 ? sum_floats<float> : sum_floats<double>)(how, in, sums);
}

}  // namespace replaydb::REPLAYDB_VARIANT
