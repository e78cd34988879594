#include "schema/input.h"

#include <algorithm>
#include <array>

#include "replaydb/units.h"
#include "schema/advice.h"
#include "schema/levels.h"
#include "schema/names.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

std::string label(std::string_view name) { return quote(plain_name(name)); }

void gather(const std::byte* in, std::byte*& out, std::span<const int64_t> shape,
            std::span<const int64_t> strides, size_t run) {
  const int64_t count = shape[0];
  const int64_t stride = strides[0];
  if (shape.size() == 1 && run == 1) {
    std::byte* to = out;
    for (int64_t i = 0; i < count; ++i) to[i] = in[i * stride];
    out += count;
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    if (shape.size() > 1) {
      gather(in + i * stride, out, shape.subspan(1), strides.subspan(1), run);
    } else {
      std::memcpy(out, in + i * stride, run);
      out += run;
    }
  }
}

std::string advice_on_length(const ColumnSpec& column) {
  if (column.variable() || has_meaning(column.field) || is_lossy(column.field)) return "";
  return "; if its length varies, use a new directory with " + as_variable(column.field);
}

[[noreturn]] void refuse_unknown(const Schema& schema, std::string_view name) {
  // A list whose arrays differ in shape comes as the members "0", "1" and so on.
  const int64_t parent = name.ends_with(".0") ? schema.find(name.substr(0, name.size() - 2)) : -1;
  if (parent < 0) {
    fail<SchemaError>("the store has no field {}; it has {}, and add_field() adds another", label(name),
                      schema.list_names());
  }
  Field member = schema.columns[parent].field;
  const bool has_rows = member.shape->size() > 1 && !is_variable(member);
  if (has_rows) member.shape->erase(member.shape->begin());
  fail<SchemaError>("field {} is stored as one value, but got a list of several that make no array; {}",
                    label(member.name),
                    has_rows ? "if their lengths vary, use a new directory with " + as_variable(member)
                             : "give it as dict(enumerate(value)) in a new directory");
}

bool needs_levels(const ColumnSpec& column) { return is_lossy(column.field) && is_float(column.dtype()); }

bool takes_any_numbers(const ColumnSpec& column, const Value& value) {
  return value.dtype == column.dtype() && column.stored_dtype == column.dtype() && !needs_levels(column);
}

// Whether the value comes from a store that has already reduced it to this column's shape.
bool is_reduced(const ColumnSpec& column, const Value& value, bool several) {
  const size_t skip = column.variable() ? 1 : 0;
  const auto shape = value.shape.subspan(several ? 1 : 0);
  return value.losses != nullptr && column.reduced() && shape.size() == column.shape.size() &&
         std::ranges::equal(shape.subspan(skip), std::span(column.shape).subspan(skip));
}

bool is_stored_as_given(const ColumnSpec& column, const Value& value) {
  return takes_any_numbers(column, value) && !column.variable() && !column.reduced() &&
         value.strides.empty() && value.present == nullptr && value.lengths == nullptr &&
         value.losses == nullptr && column.bytes <= kMaxUpdateBytes;
}

Levels levels_or_fail(const ColumnSpec& column, ByteSpan floats, Bytes& scratch) {
  const Levels levels = narrow_to_levels(floats, dtype_size(column.dtype()), scratch);
  if (levels != Levels::none) return levels;
  fail<SchemaError>(
      "field {0} has {1}, so its floats must all be k, all k / 255 or all k * (1 / 255), for whole k to 255; "
      "round them to those, or leave {1} out",
      label(column.name()), loss_name(column.field));
}

void round_to_levels(Levels levels, size_t item, Bytes& floats, Bytes& scratch) {
  scratch.resize(floats.size() / item);
  kernels().nearest_levels(floats.data(), scratch.data(), scratch.size(), item, levels);
  kernels().levels_to_floats(scratch.data(), floats.data(), scratch.size(), item, levels);
}

ByteSpan cast_or_fail(const ColumnSpec& column, DType from, ByteSpan in, DType to, Bytes& out) {
  const size_t count = in.size() / dtype_size(from);
  out.resize(count * dtype_size(to));
  const size_t done = cast_items(from, in.data(), to, out.data(), count);
  if (done < count) {
    fail<SchemaError>(
        "field {} is stored as {}, which cannot hold {} ({}); convert the value, or use a new directory with "
        "{}",
        label(column.name()), dtype_name(to), format_item(from, &in[done * dtype_size(from)]),
        dtype_name(from), as_holding(column.field, from));
  }
  return out;
}

}  // namespace

ByteSpan contiguous_step(const Value& value, bool several, size_t step, size_t length, Bytes& scratch) {
  const auto shape = value.shape.subspan(several ? 1 : 0);
  const size_t item = dtype_size(value.dtype);
  const size_t bytes = shape.empty() ? item : length * element_count(shape.subspan(1)) * item;
  const auto* data = static_cast<const std::byte*>(value.data);
  if (bytes == 0) return {};
  if (value.starts != nullptr) return {data + value.starts[step] * (bytes / length), bytes};
  if (value.strides.empty()) return {data + step * element_count(shape) * item, bytes};
  if (several) data += static_cast<int64_t>(step) * value.strides[0];
  const auto strides = value.strides.subspan(several ? 1 : 0);
  std::array<int64_t, kMaxAxes> used{};
  if (shape.size() > used.size())
    fail<SchemaError>("field {}: at most {} axes are allowed", label(value.name), kMaxAxes);
  std::ranges::copy(shape, used.begin());
  used[0] = static_cast<int64_t>(length);
  size_t axes = shape.size();
  size_t run = item;
  while (axes > 0 && (used[axes - 1] == 1 || strides[axes - 1] == static_cast<int64_t>(run)))
    run *= used[--axes];
  if (axes == 0) return {data, bytes};
  scratch.resize(bytes);
  std::byte* out = scratch.data();
  const auto signed_item = static_cast<int64_t>(item);
  // A channel-last image seen channel first, as SB3 passes it.
  if (shape.size() == 3 && strides[0] == signed_item && strides[2] == used[0] * signed_item &&
      strides[1] == used[2] * strides[2]) {
    kernels().split_planes(data, out, bytes / used[0], used[1] * used[2], used[0], item);
  } else {
    gather(data, out, std::span(used).first(axes), strides, run);
  }
  return scratch;
}

size_t count_steps(std::span<const Value> values) {
  if (values.empty()) fail<SchemaError>("steps need at least one field");
  for (const Value& value : values) {
    if (value.shape.empty() || value.shape[0] < 0) {
      fail<SchemaError>("field {}: expected a first axis that counts steps, got a scalar", label(value.name));
    }
    if (value.shape[0] != values[0].shape[0]) {
      fail<SchemaError>("field {} has {} steps, but field {} has {}", label(value.name), value.shape[0],
                        label(values[0].name), values[0].shape[0]);
    }
  }
  return values[0].shape[0];
}

void StepConverter::bind(const Schema& schema, std::span<const Value> values, Steps steps) {
  const bool several = steps != Steps::one;
  schema_ = &schema;
  several_ = several;
  partial_ = steps == Steps::partial;
  may_fail_ = false;
  largest_variable_bytes_ = 0;
  const size_t count = schema.columns.size();
  bound_.assign(count, nullptr);
  plain_.assign(count, nullptr);
  converted_.resize(count);
  buffers_.resize(count);
  for (size_t i = 0; i < values.size(); ++i) {
    const Value& value = values[i];
    const int64_t index = i < count && schema.columns[i].name() == value.name ? static_cast<int64_t>(i)
                                                                              : schema.find(value.name);
    const bool never_there = several && value.present != nullptr &&
                             std::none_of(value.present, value.present + value.shape[0], std::identity());
    if (never_there) continue;
    if (index < 0) refuse_unknown(schema, value.name);
    if (bound_[index] != nullptr) fail<SchemaError>("field {} came twice", label(value.name));
    const ColumnSpec& column = schema.columns[index];
    check_value(column, value);
    bound_[index] = &value;
    if (is_stored_as_given(column, value)) {
      plain_[index] = static_cast<const std::byte*>(value.data);
      converted_[index] = {.bytes = {plain_[index], column.bytes}, .present = true};
    }
    may_fail_ |= !takes_any_numbers(column, value) || column.variable() || value.present != nullptr ||
                 value.lengths != nullptr || column.bytes > kMaxUpdateBytes;
  }
  for (size_t i = 0; i < count && !partial_; ++i) {
    if (bound_[i] == nullptr && !schema.columns[i].field.optional) {
      fail<SchemaError>("the step lacks field {}, which is not optional", label(schema.columns[i].name()));
    }
  }
}

void StepConverter::check_value(const ColumnSpec& column, const Value& value) const {
  const auto shape = value.shape.subspan(several_ ? 1 : 0);
  if (is_text(column.field) != (value.dtype == DType::text)) {
    fail<SchemaError>("field {} holds {}, got {}; convert the value, or give it a field of its own",
                      label(column.name()), dtype_name(column.dtype()),
                      is_known(value.dtype) ? dtype_name(value.dtype) : "another dtype");
  }
  if (is_text(column.field) && shape.size() != 1)
    fail<SchemaError>("field {}: expected one text{}", label(column.name()),
                      several_ ? " for each step" : "");
  const Shape& expected =
      is_text(column.field) || is_reduced(column, value, several_) ? column.shape : *column.field.shape;
  const size_t skip = column.variable() ? 1 : 0;
  const bool empty_list = column.variable() && shape.size() == 1 && shape[0] == 0;
  if (!empty_list && (shape.size() != expected.size() || (skip == 1 && shape[0] < 0) ||
                      !std::equal(shape.begin() + skip, shape.end(), expected.begin() + skip))) {
    const bool only_length = !shape.empty() && shape.size() == expected.size() &&
                             std::equal(shape.begin() + 1, shape.end(), expected.begin() + 1);
    fail<SchemaError>("field {}: expected shape {}{}, got {}{}", label(column.name()), format_shape(expected),
                      several_ ? " for each step" : "", format_shape(shape),
                      only_length ? advice_on_length(column) : "");
  }
  if (!is_known(value.dtype) || (!value.strides.empty() && value.strides.size() != value.shape.size()) ||
      (value.data == nullptr && element_count(value.shape) > 0) ||
      (value.starts != nullptr && (value.lengths == nullptr || !value.strides.empty() || shape.empty()))) {
    fail<std::invalid_argument>("field {}: its data, dtype or strides are invalid", label(column.name()));
  }
}

void StepConverter::check(size_t step) { run(step, true); }

std::span<const ColumnBytes> StepConverter::convert(size_t step) {
  run(step, false);
  return converted_;
}

void StepConverter::run(size_t step, bool checking) {
  uint64_t variable_bytes = 0;
  for (size_t i = 0; i < plain_.size(); ++i) {
    if (plain_[i] != nullptr) {
      const size_t size = converted_[i].bytes.size();
      converted_[i].bytes = {plain_[i] + step * size, size};
    } else {
      variable_bytes = run_column(i, step, checking, variable_bytes);
    }
  }
  largest_variable_bytes_ = std::max(largest_variable_bytes_, variable_bytes);
}

// Takes and returns the bytes of the step's variable-length values so far.
uint64_t StepConverter::run_column(size_t index, size_t step, bool checking, uint64_t variable_bytes) {
  const ColumnSpec& column = schema_->columns[index];
  const Value* value = bound_[index];
  ColumnBytes& converted = converted_[index];
  converted = {{}, value != nullptr && (value->present == nullptr || value->present[step])};
  if (!converted.present) {
    if (!column.field.optional && !partial_)
      fail<SchemaError>("step {} lacks field {}, which is not optional", step, label(column.name()));
    return variable_bytes;
  }
  converted.was_lossy = value->losses != nullptr && value->losses->jpeg;
  converted.was_video = value->losses != nullptr && value->losses->video;
  const size_t first_axis = several_ ? 1 : 0;
  const int64_t full = value->shape.size() > first_axis ? value->shape[first_axis] : 1;
  const int64_t length = value->lengths != nullptr ? value->lengths[step] : full;
  if (length != full && (!column.variable() || length < 0 || (length > full && value->starts == nullptr))) {
    fail<SchemaError>("field {}: step {} has length {}, expected {}{}", label(column.name()), step, length,
                      full, advice_on_length(column));
  }
  if (column.variable()) {
    variable_bytes += std::min<uint64_t>(length, 2 * kMaxStepBytes) * column.sampled_bytes();
    if (variable_bytes + schema_->sampled_step_bytes > kMaxStepBytes) {
      fail<SchemaError>("field {}: length {} is past the limit of {} a step", label(column.name()), length,
                        format_size(kMaxStepBytes));
    }
  }
  if ((partial_ || column.late) && (column.variable() ? length : 1) * column.bytes > kMaxUpdateBytes) {
    fail<SchemaError>(
        "field {}: an update, or a value of a field that was added later, may take {}; split the field",
        label(column.name()), format_size(kMaxUpdateBytes));
  }
  if (!checking || !takes_any_numbers(column, *value))
    converted.bytes = convert_column(column, *value, step, length, checking, buffers_[index]);
  return variable_bytes;
}

ByteSpan StepConverter::convert_column(const ColumnSpec& column, const Value& value, size_t step,
                                       size_t length, bool checking, Bytes& out) {
  const bool casts = value.dtype != column.dtype();
  const bool reduces = column.reduced() && !is_reduced(column, value, several_);
  const bool narrows = column.stored_dtype != column.dtype();
  // Only the last stage writes to the column's own buffer.
  ByteSpan bytes =
      contiguous_step(value, several_, step, length, casts || reduces || narrows ? stages_[0] : out);
  if (casts)
    bytes = cast_or_fail(column, value.dtype, bytes, column.dtype(), reduces || narrows ? stages_[1] : out);
  const bool finds_levels = needs_levels(column) && (checking || reduces);
  const Levels levels = finds_levels ? levels_or_fail(column, bytes, levels_) : Levels::none;
  if (reduces) {
    Bytes& reduced = narrows ? stages_[casts ? 0 : 1] : out;
    const size_t images = column.variable() ? length : 1;
    reduced.resize(images * column.sampled_bytes());
    const Reducer reducer = Reducer::of(column.field);
    reducer_scratch_.resize(std::max(reducer_scratch_.size(), reducer.scratch_bytes()));
    reducer.reduce(bytes, reduced.data(), reducer_scratch_.data());
    if (finds_levels) round_to_levels(levels, dtype_size(column.dtype()), reduced, levels_);
    bytes = reduced;
  }
  return narrows ? cast_or_fail(column, column.dtype(), bytes, column.stored_dtype, out) : bytes;
}

}  // namespace replaydb
