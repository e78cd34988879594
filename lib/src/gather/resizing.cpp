#include "gather/resizing.h"

#include "schema/infer.h"
#include "schema/names.h"

namespace replaydb {
namespace {

// libjpeg-turbo has fast routines for these scales. A scale must divide both sides, or the picture would
// shift.
std::optional<ResizedColumn::Shrunken> shrunken(const ColumnSpec& column, const Shape& to, ImageAxes axes) {
  if (!is_lossy(column.field) || column.variable()) return {};
  for (const int64_t shrink : {8, 4, 2}) {
    const auto allows = [&](size_t axis) {
      return column.shape[axis] % shrink == 0 && column.shape[axis] / shrink >= to[axis];
    };
    if (!allows(axes.height) || !allows(axes.height + 1)) continue;
    ColumnSpec small = column;
    small.shape[axes.height] /= shrink;
    small.shape[axes.height + 1] /= shrink;
    small.items /= shrink * shrink;
    small.shrink = shrink;
    Reducer reducer(column.dtype(), small.shape, to, axes);
    return {{std::move(small), std::move(reducer)}};
  }
  return {};
}

}  // namespace

Field as_resized(Field field, const Resize& resize) {
  if (resize.empty()) return field;
  std::vector<Field> declared = {{.name = field.name, .next_of = field.next_of}};
  for (const auto& [name, size] : resize) declared.push_back({.name = name, .resize = size});
  if (const auto size = declaration_of(declared, field.name).resize) field.resize = size;
  return field;
}

ResizePlan::ResizePlan(const Schema& schema, const Resize& resize, std::span<const size_t> columns) {
  for (const auto& [name, size] : resize) {
    require(size[0] >= 1 && size[1] >= 1, "the size of {} must be a positive height and width, got ({}, {})",
            quote(name), size[0], size[1]);
    std::ignore = schema.select(std::vector{name});  // This refuses an unknown name.
  }
  for (const size_t index : columns) {
    const ColumnSpec& column = schema.columns[index];
    const Field field = as_resized(column.field, resize);
    if (field.resize == column.field.resize) continue;
    if (is_text(field) || has_meaning(field))
      fail<SchemaError>("field {} holds no images; leave it out of `resize`", quote(plain_name(field.name)));
    const Shape to = sampled_shape(field);
    if (to == column.shape) continue;
    const ImageAxes axes = image_axes_of(field);
    Reducer reducer(column.dtype(), column.shape, to, axes);
    buffer_bytes_ = std::max(buffer_bytes_, column.sampled_bytes() + reducer.scratch_bytes());
    columns_.emplace(index, ResizedColumn{to, element_count(to) * dtype_size(column.dtype()),
                                          std::move(reducer), shrunken(column, to, axes)});
  }
}

}  // namespace replaydb
