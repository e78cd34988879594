#pragma once

#include <complex>
#include <string>

#include "replaydb/field.h"

// Conversions and formatting for dtypes. These functions hold no state, and any thread may call them.
namespace replaydb {

// IEEE binary16. Not every supported compiler has _Float16.
struct Half {
  uint16_t bits = 0;

  Half() = default;
  explicit Half(double value);  // rounds to nearest, ties to even
  explicit operator double() const;
};

constexpr bool is_float(DType dtype) { return dtype >= DType::float16 && dtype <= DType::float64; }
constexpr bool is_complex(DType dtype) { return dtype == DType::complex64 || dtype == DType::complex128; }
// The size of a real number, or of each part of a complex one.
inline size_t part_size(DType dtype) { return dtype_size(dtype) / (is_complex(dtype) ? 2 : 1); }
constexpr bool is_known(DType dtype) { return dtype <= DType::text; }

// Calls `visitor` with a zero of the dtype's C++ type. A boolean is visited as a byte, and a complex number
// as the type of its real part.
decltype(auto) visit_scalar(DType dtype, auto&& visitor) {
  switch (dtype) {
    case DType::int8:
      return visitor(int8_t{});  // NOLINT(bugprone-branch-clone): the types differ
    case DType::int16:
      return visitor(int16_t{});
    case DType::int32:
      return visitor(int32_t{});
    case DType::int64:
      return visitor(int64_t{});
    case DType::uint16:
      return visitor(uint16_t{});
    case DType::uint32:
      return visitor(uint32_t{});
    case DType::uint64:
      return visitor(uint64_t{});
    case DType::float16:
      return visitor(Half{});
    case DType::float32:
    case DType::complex64:
      return visitor(float{});
    case DType::float64:
    case DType::complex128:
      return visitor(double{});
    default:
      return visitor(uint8_t{});
  }
}

double read_number(DType dtype, const std::byte* item);

// Converts `count` items, and returns how many were converted. Floats may be rounded, but the conversion
// stops at any other change of value.
size_t cast_items(DType from, const std::byte* in, DType to, std::byte* out, size_t count);

std::string format_item(DType dtype, const std::byte* item);
std::string format_shape(std::span<const int64_t> shape);

inline size_t element_count(std::span<const int64_t> shape) {
  size_t count = 1;
  for (const int64_t axis : shape) count *= axis;
  return count;
}

}  // namespace replaydb
