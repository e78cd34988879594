#include "schema/advice.h"

#include "schema/names.h"

namespace replaydb {
namespace {

std::string_view covering_name(const Field& field) { return predecessor_of(field).value_or(field.name); }

}  // namespace

std::string as_declared(std::string_view name, std::string_view arguments) {
  return fmt::format(R"(fields={{"{}": Field({})}})", plain_name(name), arguments);
}

std::string as_variable(const Field& field) {
  Shape shape = *field.shape;
  shape.front() = kVariable;
  return as_declared(covering_name(field), format_shape(shape));
}

std::string as_holding(const Field& field, DType dtype) {
  const DType own = *field.dtype;
  const DType wide = is_complex(own) || is_complex(dtype) ? DType::complex128
                     : is_float(own) || is_float(dtype)   ? DType::float64
                     : dtype == DType::uint64             ? DType::uint64
                                                          : DType::int64;
  return as_declared(covering_name(field), fmt::format(R"(dtype="{}")", dtype_name(wide)));
}

}  // namespace replaydb
