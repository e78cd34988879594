#pragma once

#include "base/bytes.h"
#include "replaydb/field.h"

// The lossy image reducers, grayscale and resize. Any thread may call these functions.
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
// Goes by the field's shape as it is added, since a reduced image may be too small to tell its axes apart.
ImageAxes image_axes_of(const Field& field);

// Returns the picture's axes if the field seems to hold pictures. Other dtypes than uint8 need longer sides,
// since floats of two or three axes are as likely to be chunks of actions or tables of agents.
std::optional<ImageAxes> picture_axes(const Field& field, const Shape& shape);

inline bool is_text(const Field& field) { return field.dtype == DType::text; }
// Whether the field's pictures go through a lossy codec, and the option that says so.
inline bool is_lossy(const Field& field) { return field.jpeg || field.video; }
inline std::string_view loss_name(const Field& field) { return field.video ? "video" : "jpeg"; }
inline bool is_variable(const Field& field) {
  return is_text(field) || (field.shape && !field.shape->empty() && field.shape->front() == kVariable);
}

// Returns the shape after grayscale and resize, with 1 for a variable axis. Grayscale keeps the channel axis.
// Throws SchemaError if the field has a reducer but is not an image.
Shape sampled_shape(const Field& field);

// Reduces the images of values of one shape, for a field as it is added and for a read with `resize`. Each
// pixel is the mean of the area that it covers. A Reducer is immutable, so threads may share it.
class Reducer {
 public:
  // `from` and `to` differ only in their image axes. With fewer channels in `to`, the images become grey.
  Reducer(DType dtype, const Shape& from, const Shape& to, ImageAxes axes);
  // Applies a field's grayscale and resize.
  static Reducer of(const Field& field);

  [[nodiscard]] size_t scratch_bytes() const { return kResampledRows * row_items_ * sizeof(double); }
  // Reduces the whole images in `in`. `scratch` is the calling thread's own, and is aligned for doubles.
  void reduce(ByteSpan in, std::byte* out, std::byte* scratch) const;

 private:
  struct Axis {
    std::vector<Tap> taps;
    std::vector<uint32_t> starts = {0};
    double weight = 0;

    [[nodiscard]] Taps view() const { return {taps.data(), starts.data(), starts.size() - 1, weight}; }
  };

  static Axis axis_of(size_t from, size_t to, size_t stride, size_t channels, std::span<const Tap> colours);

  DType dtype_;
  Axis rows_;
  Axis items_;
  size_t row_items_;
  size_t image_items_;  // of the input; the planes of an image with its channels first are images themselves
};

}  // namespace replaydb
