#pragma once

#include "schema/schema.h"

// How a value is cut into planes, and what pictures those are. Any thread may call these.
namespace replaydb {

// Sets the layout, the planes and `grey` of each column, from its field and the first step. For a lossless
// field, a wrong choice costs space or time, never correctness.
void choose_layouts(std::span<ColumnSpec> columns, std::span<const Value> values, bool several);

// These two take a column whose sizes are derived.
PlaneShape plane_shape(const ColumnSpec& column);
bool has_jpeg_layout(const ColumnSpec& column);

// Throws SchemaError if the field cannot be stored as JPEG, as far as it is declared.
void check_jpeg(const Field& field);

}  // namespace replaydb
