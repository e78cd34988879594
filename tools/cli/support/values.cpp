#include "support/values.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>

#include "support/output.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

template <class T>
const T& element(const Array& array, size_t index) {
  return reinterpret_cast<const T*>(array.data.get())[index];
}

// The shortest text that reads back as the same T.
template <class T>
std::string real_text(T value, bool json) {
  if (std::isfinite(value)) return fmt::format("{}", value);
  return json ? json_text(json_real(value)) : format_real(value);
}

template <class T>
std::string complex_text(const std::complex<T>& value, bool json) {
  if (json) return fmt::format("[{},{}]", real_text(value.real(), true), real_text(value.imag(), true));
  return fmt::format("{}{:+}j", value.real(), value.imag());
}

std::string element_text(const Array& array, size_t index, bool json) {
  switch (array.dtype) {
    case DType::boolean:
      return array.number(index) != 0 ? "true" : "false";
    case DType::int64:
      return std::to_string(element<int64_t>(array, index));
    case DType::uint64:
      return std::to_string(element<uint64_t>(array, index));
    case DType::float16:
    case DType::float32:
      return real_text(static_cast<float>(array.number(index)), json);
    case DType::complex64:
      return complex_text(element<std::complex<float>>(array, index), json);
    case DType::complex128:
      return complex_text(element<std::complex<double>>(array, index), json);
    default:
      return real_text(array.number(index), json);
  }
}

void write_nested(const Array& array, std::span<const int64_t> shape, size_t& index, bool json,
                  const std::function<void(std::string_view)>& take) {
  if (shape.empty()) return take(element_text(array, index++, json));
  check_interrupt();
  take("[");
  for (int64_t i = 0; i < shape.front(); ++i) {
    if (i > 0) take(json ? "," : ", ");
    write_nested(array, shape.subspan(1), index, json, take);
  }
  take("]");
}

}  // namespace

Shape shape_in_step(const Column& column) {
  if (column.values.dtype == DType::text) return {};
  Shape shape(column.values.shape.begin() + 1, column.values.shape.end());
  if (column.lengths) shape.front() = column.lengths.as<int64_t>().front();
  return shape;
}

bool is_present(const Column& column) { return !column.present || column.present.as<bool>().front(); }

void print_values(const Column& column, bool json) { each_value_text(column, json, print_raw); }

void each_value_text(const Column& column, bool json, const std::function<void(std::string_view)>& take) {
  if (column.values.dtype == DType::text)
    return take(json ? json_text(column.text(0)) : "\"" + printable(column.text(0)) + "\"");
  size_t index = 0;
  write_nested(column.values, shape_in_step(column), index, json, take);
}

std::string summarize_values(const Column& column) {
  size_t count = 1;
  for (const int64_t axis : shape_in_step(column)) count *= axis;
  double least = std::numeric_limits<double>::quiet_NaN();
  double most = least;
  double sum = 0;
  for (size_t i = 0; i < count; ++i) {
    const double value = column.values.number(i);
    least = std::fmin(least, value);
    most = std::fmax(most, value);
    sum += value;
  }
  return fmt::format("min {}, mean {}, max {}", format_real(least),
                     format_real(sum / static_cast<double>(count)), format_real(most));
}

}  // namespace replaydb::cli
