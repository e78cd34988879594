#pragma once

#include "replaydb/field.h"

// The lossy image reducers, grayscale and resize. They hold no state, and any thread may call them.
//
// An image is the last axes of a value: [height, width], [channels, height, width] or [height, width,
// channels]. Channels are last if the last axis is at most 32 long and shorter than the axis before the
// height. Stacked colour frames are groups of three channels.
namespace replaydb {

struct ImageAxes {
  size_t height = 0;  // the index of the axis; the width is the next axis
  std::optional<size_t> channels;
};

// The shape must have at least two axes.
ImageAxes find_image_axes(const Shape& shape);

inline bool is_text(const Field& field) { return field.dtype == DType::text; }
inline bool is_variable(const Field& field) {
  return is_text(field) || (field.shape && !field.shape->empty() && field.shape->front() == kVariable);
}

// Returns the shape after grayscale and resize, with 1 for a variable axis. Grayscale keeps the channel axis.
// Throws SchemaError if the field has a reducer but is not an image.
Shape sampled_shape(const Field& field);

// `length` is the length of the variable axis, or 1 if there is no such axis.
void reduce_image(const Field& field, size_t length, const std::byte* in, std::byte* out);

}  // namespace replaydb
