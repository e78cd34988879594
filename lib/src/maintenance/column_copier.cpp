#include "maintenance/column_copier.h"

#include "schema/names.h"

namespace replaydb {

bool needs_conversion(const ColumnSpec& from, const ColumnSpec& to) {
  if (sampled_shape(from.field) != sampled_shape(to.field) || from.field.jpeg != to.field.jpeg ||
      from.field.video != to.field.video)
    return true;
  return !is_lossy(from.field) && (from.dtype() != to.dtype() || from.field.store_as != to.field.store_as);
}

// A late column's value cannot bring a key frame along, so video that moves there is stored without loss.
ColumnCopier::ColumnCopier(const ColumnSpec* from, const ColumnSpec& to) : from_(from), to_(&to) {
  if (from == nullptr) return;
  keeps_pixels_ = !needs_conversion(*from, to);
  if (keeps_pixels_ && !(from->field.video && to.late && !from->late)) return;
  ColumnSpec column = to;
  column.field.shape = from->shape;
  if (from->variable()) column.field.shape->front() = kVariable;
  column.field.grayscale = false;
  if (from->shape == to.shape) column.field.resize.reset();
  if (sampled_shape(column.field) != to.shape) {
    fail<SchemaError>(
        "field {}: its stored shape {} does not tell its height from its channels; leave resize out",
        quote(plain_name(to.name())), format_shape(from->shape));
  }
  conversion_.emplace(SchemaRecord{{}, {column}});
}

ColumnBytes ColumnCopier::read(StepReader& reader) {
  if (from_ == nullptr) return {};
  if (!converts())
    return is_lossy(from_->field) ? reader.encoded(*from_, is_float(to_->dtype())) : reader.decoded(*from_);
  ColumnBytes value = reader.decoded(*from_);
  if (!value.bytes.empty()) value = convert(value.bytes);
  value.was_lossy = keeps_pixels_;
  return value;
}

ColumnBytes ColumnCopier::convert(ByteSpan stored) {
  Shape shape = from_->shape;
  if (from_->variable()) shape[0] = static_cast<int64_t>(stored.size() / from_->bytes);
  const Value value{.name = to_->name(), .dtype = from_->stored_dtype, .data = stored.data(), .shape = shape};
  converter_.bind(*conversion_, {&value, 1}, StepConverter::Steps::one);
  if (is_lossy(to_->field) && from_->shape == to_->shape)
    converter_.check(0);  // resizing checks floats itself
  return converter_.convert(0)[0];
}

std::vector<ColumnCopier> column_copiers(const Schema& from, const Schema& to) {
  std::vector<ColumnCopier> copiers;
  copiers.reserve(to.columns.size());
  for (const ColumnSpec& column : to.columns) {
    const int64_t index = from.find(column.name());
    copiers.emplace_back(index >= 0 ? &from.columns[index] : nullptr, column);
  }
  return copiers;
}

}  // namespace replaydb
