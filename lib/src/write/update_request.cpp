#include "write/update_request.h"

#include "base/waiting.h"
#include "schema/names.h"
#include "write/add_request.h"

namespace replaydb {

void UpdateRequest::check() const {
  require(element_count(id_shape) == ids.size(), "got {} ids, but the shape {}", ids.size(),
          format_shape(id_shape));
  require(!values.empty(), "update needs a field and its values, as in update(ids, reward=1.0)");
}

UpdateValues::UpdateValues(const UpdateRequest& request, const Schema& schema) : ids_(request.ids) {
  require(ids_.size() <= kMaxCallSteps, "one call may update {} steps, got {}; update them in several calls",
          kMaxCallSteps, ids_.size());
  axes_.reserve(2 * request.values.size());
  for (const Value& value : request.values) {
    const int64_t index = schema.find(value.name);
    if (index < 0) {
      fail<SchemaError>("the store has no field {}; it has {}, and add_field() adds another",
                        quote(plain_name(value.name)),
                        schema.complete() ? schema.list_names() : "no steps yet");
    }
    const ColumnSpec& column = schema.columns[index];
    if (column.field.role == Role::end)
      fail<SchemaError>(
          "field {} is an end flag, which cannot be updated; add_field() can hold a label in its place",
          quote(plain_name(value.name)));
    columns.push_back(index);
    values.push_back(for_each_id(column, value, request));
  }
}

void UpdateValues::validate(const Schema& schema, const Options& options, StepConverter& converter) const {
  converter.bind(schema, values, StepConverter::Steps::partial);
  for (size_t i = 0; converter.may_fail() && i < ids_.size(); ++i) {
    if (ids_[i] >= 0) converter.check(i);
    if (i % 4096 == 4095) check_interrupt();
  }
  check_budget(options, schema.stored_step_bytes + converter.largest_variable_bytes(), schema.scratch_bytes);
}

Value UpdateValues::for_each_id(const ColumnSpec& column, Value value, const UpdateRequest& request) {
  const size_t rank = value.dtype == DType::text ? 1 : column.field.shape->size();
  const bool is_one_for_all =
      value.shape.size() == rank && value.lengths == nullptr && value.present == nullptr;
  const size_t lead = is_one_for_all ? 0 : request.id_shape.size();
  if (!is_one_for_all &&
      (value.shape.size() != lead + rank || !std::ranges::equal(value.shape.first(lead), request.id_shape))) {
    fail<SchemaError>(
        "field {}: expected shape {} for all ids, or that after the ids' shape {}; got {}",
        quote(plain_name(value.name)), format_shape(*column.field.shape), format_shape(request.id_shape),
        format_shape(value.shape.first(value.shape.size() -
                                       (value.dtype == DType::text && !value.shape.empty() ? 1 : 0))));
  }
  require(value.strides.empty() || (value.strides.size() == value.shape.size() && lead <= 1),
          "field {}: with ids of several axes, a value must be in C order", quote(plain_name(value.name)));
  Shape& shape = axes_.emplace_back(1, std::ssize(request.ids));
  shape.insert(shape.end(), value.shape.end() - static_cast<ptrdiff_t>(rank), value.shape.end());
  if (lead == 0) {
    Shape& strides = axes_.emplace_back(rank + 1, 0);
    for (size_t axis = 0; axis < rank; ++axis)
      strides[axis + 1] =
          value.strides.empty()
              ? static_cast<int64_t>(element_count(value.shape.subspan(axis + 1)) * dtype_size(value.dtype))
              : value.strides[axis];
    value.strides = strides;
  }
  value.shape = shape;
  return value;
}

}  // namespace replaydb
