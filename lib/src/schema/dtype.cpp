#include "schema/dtype.h"

#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "base/bytes.h"
#include "replaydb/batch.h"

namespace replaydb {
namespace {

constexpr std::array<std::string_view, 15> kDTypeNames = {
    "bool",   "int8",    "int16",   "int32",   "int64",     "uint8",      "uint16", "uint32",
    "uint64", "float16", "float32", "float64", "complex64", "complex128", "str"};

template <class To, class From>
bool convert(From from, To& to) {
  if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
    to = static_cast<To>(from);  // NOLINT(bugprone-signed-char-misuse): a number, not a character
    return std::in_range<To>(from);
  } else if constexpr (std::is_integral_v<To>) {
    const auto value = static_cast<double>(from);
    const double limit = std::ldexp(1.0, std::numeric_limits<To>::digits);
    if (!(value >= (std::is_signed_v<To> ? -limit : 0) && value < limit)) return false;
    to = static_cast<To>(value);
    return static_cast<double>(to) == value;
  } else {
    const auto value = static_cast<double>(from);
    to = static_cast<To>(value);
    if constexpr (std::is_integral_v<From>) {
      From back{};
      return convert(to, back) && back == from;
    } else {
      return std::isfinite(static_cast<double>(to)) || !std::isfinite(value);
    }
  }
}

size_t cast_scalars(DType from, const std::byte* in, DType to, std::byte* out, size_t count) {
  return visit_scalar(from, [&]<class From>(From) {
    return visit_scalar(to, [&]<class To>(To result) {
      for (size_t i = 0; i < count; ++i) {
        if (!convert(load<From>(in + i * sizeof(From)), result)) return i;
        if constexpr (std::is_same_v<To, uint8_t>) {
          if (to == DType::boolean && result > 1) return i;
        }
        save(out + i * sizeof(To), result);
      }
      return count;
    });
  });
}

size_t narrow_to_halves(DType from, const std::byte* in, std::byte* out, size_t count) {
  const size_t item = dtype_size(from);
  if (kernels().narrow_to_halves(in, out, count, item)) return count;
  for (size_t i = 0; i < count; ++i) {
    if (std::isinf(read_number(DType::float16, out + 2 * i)) && !std::isinf(read_number(from, in + i * item)))
      return i;
  }
  return count;
}

}  // namespace

Half::Half(double value) : bits(std::signbit(value) ? 0x8000 : 0) {
  const double size = std::abs(value);
  if (std::isnan(value)) {
    bits |= 0x7e00;
  } else if (size >= 65520) {
    bits |= 0x7c00;
  } else if (size < 0x1p-14) {
    bits |= static_cast<uint16_t>(std::nearbyint(size * 0x1p24));
  } else {
    const auto wide = std::bit_cast<uint64_t>(size);
    const uint64_t rounded = wide + ((uint64_t{1} << 41) - 1) + ((wide >> 42) & 1);
    bits |= static_cast<uint16_t>((rounded >> 42) - (uint64_t{1023 - 15} << 10));
  }
}

Half::operator double() const {
  const uint64_t magnitude = bits & 0x7fff;
  const uint64_t rebias = magnitude >= 0x7c00 ? 2047 - 31 : 1023 - 15;
  const double size = magnitude < 0x400 ? static_cast<double>(magnitude) * 0x1p-24
                                        : std::bit_cast<double>((magnitude + (rebias << 10)) << 42);
  return (bits & 0x8000) != 0 ? -size : size;
}

std::string_view dtype_name(DType dtype) { return kDTypeNames.at(static_cast<size_t>(dtype)); }

DType parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kDTypeNames.size(); ++i) {
    if (kDTypeNames[i] == name) return static_cast<DType>(i);
  }
  fail<std::invalid_argument>("dtype {} cannot be stored; use bool, str, an integer, float or complex type",
                              quote(name));
}

double read_number(DType dtype, const std::byte* item) {
  return visit_scalar(dtype, [&]<class T>(T) { return static_cast<double>(load<T>(item)); });
}

size_t cast_items(DType from, const std::byte* in, DType to, std::byte* out, size_t count) {
  if (from == DType::float16 && is_float(to) && to != from) {
    kernels().widen_halves(in, out, count, dtype_size(to));
    return count;
  }
  if (to == DType::float16 && is_float(from) && to != from) return narrow_to_halves(from, in, out, count);
  if (is_complex(from) == is_complex(to)) {
    const size_t parts = is_complex(from) ? 2 : 1;
    return cast_scalars(from, in, to, out, count * parts) / parts;
  }
  const size_t in_size = dtype_size(from);
  const size_t out_size = dtype_size(to);
  for (size_t i = 0; i < count; ++i, in += in_size, out += out_size) {
    std::memset(out, 0, out_size);
    if (is_complex(from) && read_number(from, in + in_size / 2) != 0) return i;
    if (cast_scalars(from, in, to, out, 1) == 0) return i;
  }
  return count;
}

std::string format_item(DType dtype, const std::byte* item) {
  if (is_complex(dtype)) {
    return fmt::format("{}{:+}j", read_number(dtype, item), read_number(dtype, item + dtype_size(dtype) / 2));
  }
  if (dtype == DType::int64) return std::to_string(load<int64_t>(item));
  if (dtype == DType::uint64) return std::to_string(load<uint64_t>(item));
  return fmt::format("{}", read_number(dtype, item));
}

std::string format_shape(std::span<const int64_t> shape) {
  std::string text = "(";
  for (const int64_t axis : shape) {
    text += (text.size() > 1 ? ", " : "") + (axis == kVariable ? "None" : std::to_string(axis));
  }
  return text + (shape.size() == 1 ? ",)" : ")");
}

size_t Array::size() const { return element_count(shape); }

double Array::number(size_t index) const {
  if (!data || index >= size()) fail<std::out_of_range>("item {} is past the end of the array", index);
  return read_number(dtype, data.get() + index * dtype_size(dtype));
}

std::string_view Column::text(size_t index) const {
  require(values.dtype == DType::text, "field {} holds {}, not text", quote(name), dtype_name(values.dtype));
  const auto length = static_cast<size_t>(lengths.number(index));
  const size_t start = starts ? starts.as<int64_t>()[index] : index * values.shape.back();
  return {reinterpret_cast<const char*>(values.data.get()) + start, length};
}

const Array& Batch::operator[](std::string_view name) const {
  for (const Column& column : columns) {
    if (column.name == name) return column.values;
  }
  fail<SchemaError>("the batch has no field {}", quote(name));
}

}  // namespace replaydb
