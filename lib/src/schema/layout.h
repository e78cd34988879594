#pragma once

#include "schema/schema.h"

// Decides how a column's values are split into planes, and which pictures the planes hold. These functions
// hold no state, and any thread may call them.
namespace replaydb {

// Sets the layout, the planes and `grey` of each column, from its field and the first step. For a lossless
// field, a wrong choice costs space or time, never correctness.
void choose_layouts(std::span<ColumnSpec> columns, std::span<const Value> values, bool several);

// Both functions need a column whose derived shape and sizes are already set.
PlaneShape plane_shape(const ColumnSpec& column);
bool has_jpeg_layout(const ColumnSpec& column);

// Throws SchemaError if what the field declares so far rules out its `jpeg` or `video`.
void check_lossy(const Field& field);

// The dtype and the size of one value as it is stored, before compression. The field's dtype must be set.
DType stored_dtype_of(const Field& field);
size_t stored_bytes_of(const Field& field);

}  // namespace replaydb
