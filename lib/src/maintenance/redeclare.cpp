#include "maintenance/redeclare.h"

#include "maintenance/column_copier.h"
#include "schema/infer.h"
#include "schema/layout.h"

namespace replaydb {
namespace {

void take_layout(ColumnSpec& column, const ColumnSpec& from) {
  std::tie(column.layout, column.planes, column.grey) = std::tie(from.layout, from.planes, from.grey);
}

// A new store's layouts depend on its first step, which may show that a value is a stack of frames.
void lay_out_as_first_step(Scanner& source, std::vector<ColumnSpec>& columns) {
  std::vector<Value> values;
  if (source.snapshot().size() > 0) {
    source.start_at(0);
    for (const ColumnSpec& column : source.snapshot().schema()->columns) {
      const ColumnBytes value = column.variable() ? ColumnBytes() : source.reader().decoded(column);
      if (value.present)
        values.push_back({column.name(), column.stored_dtype, value.bytes.data(), column.shape});
    }
  }
  for (ColumnSpec& column : columns) take_layout(column, {});
  choose_layouts(columns, values, false);
}

}  // namespace

SchemaRef redeclare(Scanner& source, std::span<const Field> declared, const Schema* first) {
  const Schema& stored = *source.snapshot().schema();
  if (declared.empty()) return source.snapshot().schema();
  std::vector<ColumnSpec> columns;
  columns.reserve(stored.columns.size());
  for (const ColumnSpec& column : stored.columns) columns.push_back(with_declarations(column, declared));
  lay_out_as_first_step(source, columns);
  for (ColumnSpec& column : columns) {
    const ColumnSpec& before = stored.columns[column.index];
    const bool converts = needs_conversion(before, column);
    if (is_lossy(before.field) || (!converts && before.field.role == column.field.role))
      take_layout(column, before);
    const int64_t earlier = first != nullptr ? first->find(column.name()) : -1;
    if (earlier < 0 || sampled_shape(column.field) != first->columns[earlier].shape) continue;
    const ColumnSpec& model = first->columns[earlier];
    // Cameras of different sizes become one field if they are resized alike.
    if (column.field.resize && column.field.resize == model.field.resize &&
        column.field.grayscale == model.field.grayscale)
      column.field.shape = model.field.shape;
    if (converts && !column.grey && is_lossy(column.field) && is_lossy(model.field))
      take_layout(column, model);
  }
  const auto late = columns.begin() + static_cast<int64_t>(stored.row_columns);
  return std::make_shared<const Schema>(SchemaRecord{{}, {columns.begin(), late}},
                                        std::span(late, columns.end()));
}

}  // namespace replaydb
