#include "kernels/variant.h"

// Resamples an image in two passes of weighted sums. Summing rows vectorises as it is. Summing along a row
// does not, so the kernel transposes a few summed rows, and then sums along all of them at once. `Line` is
// the type of the first pass's sums, and `Sum` that of the second's.
namespace replaydb::REPLAYDB_VARIANT {
namespace {

#if defined(__AVX2__)
constexpr size_t kVectorBytes = 32;
#else
constexpr size_t kVectorBytes = 16;
#endif
constexpr size_t kRows = kResampledRows;
constexpr size_t kRun = 256;  // items of a row, few enough that kRows runs stay in the first-level cache

// Sums `count` items of the input rows that output row `row` covers.
template <class T, class Line>
void sum_rows(const Taps& rows, size_t row, const Unaligned<T>* __restrict in, size_t count,
              Line* __restrict sums) {
  const Tap* tap = rows.taps + rows.starts[row];
  const Tap* const end = rows.taps + rows.starts[row + 1];
  const auto term = [&](size_t nth, size_t i) {
    return static_cast<Line>(static_cast<Line>(tap[nth].weight) *
                             static_cast<Line>(in[tap[nth].index + i].value));
  };
  if (end - tap >= 3) {
    for (size_t i = 0; i < count; ++i) sums[i] = term(0, i) + term(1, i) + term(2, i);
    tap += 3;
  } else if (end - tap == 2) {
    for (size_t i = 0; i < count; ++i) sums[i] = term(0, i) + term(1, i);
    tap += 2;
  } else {
    for (size_t i = 0; i < count; ++i) sums[i] = term(0, i);
    ++tap;
  }
  for (; tap < end; ++tap) {
    for (size_t i = 0; i < count; ++i) sums[i] += term(0, i);
  }
}

// As sum_rows(), for items of `item` bytes that must be converted.
void sum_converted_rows(const Taps& rows, size_t row, const Conversion& conversion, size_t item,
                        const std::byte* in, size_t count, double* __restrict sums) {
  double wide[kRun];
  for (size_t i = 0; i < count; ++i) sums[i] = 0;
  for (const Tap* tap = rows.taps + rows.starts[row]; tap < rows.taps + rows.starts[row + 1]; ++tap) {
    conversion.widen(in + tap->index * item, wide, count);
    for (size_t i = 0; i < count; ++i) sums[i] += tap->weight * wide[i];
  }
}

// Writes the first `count` columns of `lines`, one after another.
template <class Line, class Sum>
void transpose(const Line (&lines)[kRows][kRun], size_t count, Sum* __restrict columns) {
  size_t i = 0;
#if defined(__AVX2__)
  // The compiler's own code takes twice as long. Here each half of a register holds 8 items of a row, and
  // three rounds of interleaving turn 8 such rows into columns.
  if constexpr (sizeof(Line) == 2) {
    for (; i + 16 <= count; i += 16) {
      for (size_t top = 0; top < kRows; top += 8) {
        __m256i now[8];
        for (size_t row = 0; row < 8; ++row)
          now[row] = _mm256_load_si256(reinterpret_cast<const __m256i*>(&lines[top + row][i]));
        for (int round = 0; round < 3; ++round) {
          const __m256i was[] = {now[0], now[1], now[2], now[3], now[4], now[5], now[6], now[7]};
          for (size_t pair = 0; pair < 4; ++pair) {
            now[2 * pair] = _mm256_unpacklo_epi16(was[pair], was[pair + 4]);
            now[2 * pair + 1] = _mm256_unpackhi_epi16(was[pair], was[pair + 4]);
          }
        }
        const auto write = [&](size_t column, __m128i items) {
          _mm256_storeu_ps(columns + column * kRows + top, _mm256_cvtepi32_ps(_mm256_cvtepu16_epi32(items)));
        };
        for (size_t column = 0; column < 8; ++column) {
          write(i + column, _mm256_castsi256_si128(now[column]));
          write(i + column + 8, _mm256_extracti128_si256(now[column], 1));
        }
      }
    }
  }
#endif
  for (; i < count; ++i) {
    for (size_t row = 0; row < kRows; ++row) columns[i * kRows + row] = lines[row][i];
  }
}

// Rounds a mean to the nearest integer, and a tie to the even one: adding `kRounder` leaves no bits for the
// fraction.
template <class T, class Sum>
T from_mean(Sum mean) {
  constexpr Sum kRounder = sizeof(Sum) == sizeof(float) ? 0x1.8p23 : 0x1.8p52;
  if constexpr (sizeof(T) <= 2) return static_cast<T>(static_cast<int32_t>(mean + kRounder - kRounder));
  return static_cast<T>(mean);
}

// Sums along the transposed rows for `count` output items, from the item `first` on.
template <class Sum>
void sum_columns(const Resampling& how, size_t first, size_t count, const Sum* __restrict columns,
                 Sum* __restrict sums) {
  // NOLINTNEXTLINE(modernize-use-using): an alias in a template would lose the attributes
  typedef Sum Lanes __attribute__((vector_size(kVectorBytes), aligned(sizeof(Sum)), may_alias));
  constexpr size_t kVectors = kRows * sizeof(Sum) / kVectorBytes;  // in a column
  const auto total = static_cast<Sum>(how.rows.weight * how.items.weight);
  const Tap* tap = how.items.taps + how.items.starts[first];
  for (size_t i = 0; i < count; ++i) {
    Lanes sum[kVectors] = {};
    for (const Tap* end = how.items.taps + how.items.starts[first + i + 1]; tap < end; ++tap) {
      const auto* column = reinterpret_cast<const Lanes*>(columns + tap->index * kRows);
      for (size_t v = 0; v < kVectors; ++v) sum[v] += static_cast<Sum>(tap->weight) * column[v];
    }
    for (size_t v = 0; v < kVectors; ++v) reinterpret_cast<Lanes*>(sums + i * kRows)[v] = sum[v] / total;
  }
}

// `read(row, first, count, line)` sums a run of the rows under an output row, and `write(items, to, count)`
// stores a run of results as items of `item` bytes.
template <class T, class Line, class Sum>
void resample_with(const Resampling& how, size_t item, auto read, auto write, std::byte* out,
                   std::byte* scratch) {
  auto* __restrict columns = reinterpret_cast<Sum*>(scratch);  // [how.row_items][kRows]
  alignas(64) Line lines[kRows][kRun] = {};
  alignas(64) Sum means[kRun * kRows];
  alignas(64) T rounded[kRun * kRows];
  alignas(64) T done[kRows][kRun];
  for (size_t top = 0; top < how.rows.outputs; top += kRows) {
    const size_t rows = how.rows.outputs - top < kRows ? how.rows.outputs - top : kRows;
    // A batch is seldom in the CPU's cache, and the first pass gives its lines time to arrive.
    const size_t row_bytes = how.items.outputs * item;
    for (size_t at = top * row_bytes; at < (top + rows) * row_bytes; at += 64)
      __builtin_prefetch(out + at, 1);
    for (size_t first = 0; first < how.row_items; first += kRun) {
      const size_t count = how.row_items - first < kRun ? how.row_items - first : kRun;
      for (size_t row = 0; row < rows; ++row) read(top + row, first, count, lines[row]);
      transpose(lines, count, columns + first * kRows);
    }
    for (size_t first = 0; first < how.items.outputs; first += kRun) {
      const size_t count = how.items.outputs - first < kRun ? how.items.outputs - first : kRun;
      sum_columns(how, first, count, columns, means);
      for (size_t i = 0; i < count * kRows; ++i) rounded[i] = from_mean<T>(means[i]);
      for (size_t i = 0; i < count; ++i) {
        for (size_t row = 0; row < kRows; ++row) done[row][i] = rounded[i * kRows + row];
      }
      for (size_t row = 0; row < rows; ++row)
        write(done[row], out + (top + row) * row_bytes + first * item, count);
    }
  }
}

template <class T, class Line, class Sum>
void resample_as(const Resampling& how, const std::byte* in, std::byte* out, std::byte* scratch) {
  const auto read = [&](size_t row, size_t first, size_t count, Line* line) {
    sum_rows(how.rows, row, items_of<T>(in) + first, count, line);
  };
  const auto write = [](const T* items, std::byte* to, size_t count) {
    __builtin_memcpy(to, items, count * sizeof(T));
  };
  resample_with<T, Line, Sum>(how, sizeof(T), read, write, out, scratch);
}

}  // namespace

void resample(const Resampling& how, size_t item, const Conversion* conversion, const std::byte* in,
              std::byte* out, std::byte* scratch) {
  if (conversion != nullptr) {
    const auto read = [&](size_t row, size_t first, size_t count, double* line) {
      sum_converted_rows(how.rows, row, *conversion, item, in + first * item, count, line);
    };
    return resample_with<double, double, double>(how, item, read, conversion->narrow, out, scratch);
  }
  constexpr double kMostWeightIn16Bits = 257;
  // Up to this weight, a float holds every sum of bytes exactly, and tells every other mean from a tie.
  constexpr double kMostWeightInFloats = 32768;
  if (item == 1 && how.rows.weight <= kMostWeightIn16Bits &&
      how.rows.weight * how.items.weight <= kMostWeightInFloats)
    return resample_as<uint8_t, uint16_t, float>(how, in, out, scratch);
  if (item == 1) return resample_as<uint8_t, double, double>(how, in, out, scratch);
  if (item == 2) return resample_as<uint16_t, double, double>(how, in, out, scratch);
  if (item == 4) return resample_as<float, double, double>(how, in, out, scratch);
  resample_as<double, double, double>(how, in, out, scratch);
}

}  // namespace replaydb::REPLAYDB_VARIANT
