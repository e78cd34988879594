#include "schema/reduce.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "schema/dtype.h"

namespace replaydb {
namespace {

// Returns the taps that make one output channel: ITU-R BT.601 luma for grey, and else the channel itself.
std::vector<Tap> colour_taps(bool to_grey, size_t stride) {
  if (!to_grey) return {{0, 1}};
  return {{0, 299}, {static_cast<uint32_t>(stride), 587}, {static_cast<uint32_t>(2 * stride), 114}};
}

template <class T>
T from_average(double value) {
  if constexpr (std::is_integral_v<T>) {
    const auto most = std::numeric_limits<T>::max();
    const double rounded = std::nearbyint(value);
    if (rounded >= static_cast<double>(most)) return most;
    return static_cast<T>(std::max(rounded, static_cast<double>(std::numeric_limits<T>::min())));
  } else {
    return static_cast<T>(value);
  }
}

template <class T>
constexpr Conversion kConversion = {[](const std::byte* in, double* out, size_t count) {
                                      for (size_t i = 0; i < count; ++i)
                                        out[i] = static_cast<double>(load<T>(in + i * sizeof(T)));
                                    },
                                    [](const double* in, std::byte* out, size_t count) {
                                      for (size_t i = 0; i < count; ++i)
                                        save(out + i * sizeof(T), from_average<T>(in[i]));
                                    }};

// Returns null for the dtypes that pictures mostly have, which the kernel takes as they are.
const Conversion* conversion_of(DType dtype) {
  if (dtype == DType::uint8 || dtype == DType::uint16 || dtype == DType::float32 || dtype == DType::float64)
    return nullptr;
  return visit_scalar(dtype, []<class T>(T) { return &kConversion<T>; });
}

}  // namespace

ImageAxes find_image_axes(const Shape& shape) {
  const size_t rank = shape.size();
  if (rank == 2) return {0, {}};
  const bool channels_last = shape[rank - 1] <= 32 && shape[rank - 1] < shape[rank - 3];
  return channels_last ? ImageAxes{rank - 3, rank - 1} : ImageAxes{rank - 2, rank - 3};
}

ImageAxes image_axes_of(const Field& field) {
  Shape shape = *field.shape;
  if (is_variable(field)) shape[0] = 1;
  return find_image_axes(shape);
}

std::optional<ImageAxes> picture_axes(const Field& field, const Shape& shape) {
  if (shape.size() < 2) return {};
  const ImageAxes axes = find_image_axes(shape);
  const int64_t side = std::min(shape[axes.height], shape[axes.height + 1]);
  const int64_t channels = axes.channels ? shape[*axes.channels] : 0;
  const int64_t least_bytes_side = axes.channels ? 4 : 16;
  const int64_t least_other_side = axes.channels && channels <= 4 ? 16 : 64;
  const bool fits =
      channels <= 32 && side >= (field.dtype == DType::uint8 ? least_bytes_side : least_other_side);
  return fits || is_lossy(field) || field.grayscale || field.resize ? std::optional(axes) : std::nullopt;
}

Shape sampled_shape(const Field& field) {
  if (is_text(field)) return {1};
  Shape shape = *field.shape;
  const bool variable = is_variable(field);
  if (variable) shape[0] = 1;
  if (!field.grayscale && !field.resize) return shape;
  const auto refuse = [&](std::string_view need) {
    fail<SchemaError>("field {}: {}, got shape {}", quote(field.name), need, format_shape(*field.shape));
  };
  if (shape.size() < (variable ? 3 : 2) || element_count(shape) == 0)
    refuse("grayscale and resize need an image");
  if (field.dtype && (*field.dtype == DType::boolean || is_complex(*field.dtype))) {
    refuse(fmt::format("grayscale and resize need integers or floats, not {}", dtype_name(*field.dtype)));
  }
  const auto [height, channels] = find_image_axes(shape);
  if (field.grayscale) {
    if (!channels || shape[*channels] % 3 != 0)
      refuse("grayscale needs RGB channels before or after height and width");
    shape[*channels] /= 3;
  }
  if (field.resize) {
    const auto [rows, columns] = *field.resize;
    if (std::max(rows, columns) > 16384) refuse("resize takes sides of at most 16384");
    shape[height] = rows;
    shape[height + 1] = columns;
  }
  return shape;
}

// A pixel has `channels` output channels, and the next pixel lies `stride` items on. In units of which an
// input pixel has `to` and an output pixel `from`, all overlaps are whole numbers.
Reducer::Axis Reducer::axis_of(size_t from, size_t to, size_t stride, size_t channels,
                               std::span<const Tap> colours) {
  const size_t unit = std::gcd(from, to);
  Axis axis;
  for (size_t i = 0; i < to; ++i) {
    for (size_t channel = 0; channel < channels; ++channel) {
      for (size_t j = i * from / to; j * to < (i + 1) * from; ++j) {
        const size_t overlap = (std::min((j + 1) * to, (i + 1) * from) - std::max(j * to, i * from)) / unit;
        for (const Tap& colour : colours) {
          axis.taps.push_back({static_cast<uint32_t>(j * stride + channel * colours.size() + colour.index),
                               static_cast<float>(overlap) * colour.weight});
        }
      }
      axis.starts.push_back(axis.taps.size());
    }
  }
  for (const Tap& tap : std::span(axis.taps).first(axis.starts[1])) axis.weight += tap.weight;
  return axis;
}

Reducer::Reducer(DType dtype, const Shape& from, const Shape& to, ImageAxes axes) : dtype_(dtype) {
  const size_t height = from[axes.height];
  const size_t width = from[axes.height + 1];
  const bool channels_last = axes.channels > axes.height;
  const bool to_grey = axes.channels && to[*axes.channels] < from[*axes.channels];
  const size_t pixel_items = channels_last ? from[*axes.channels] : 1;
  const std::vector<Tap> planes = colour_taps(to_grey && !channels_last, height * width * pixel_items);
  row_items_ = width * pixel_items;
  image_items_ = planes.size() * height * row_items_;
  rows_ = axis_of(height, to[axes.height], row_items_, 1, planes);
  items_ = axis_of(width, to[axes.height + 1], pixel_items, channels_last ? to[*axes.channels] : 1,
                   colour_taps(to_grey && channels_last, 1));
}

Reducer Reducer::of(const Field& field) {
  Shape from = *field.shape;
  if (is_variable(field)) from[0] = 1;
  return {*field.dtype, from, sampled_shape(field), image_axes_of(field)};
}

void Reducer::reduce(ByteSpan in, std::byte* out, std::byte* scratch) const {
  const Resampling how{rows_.view(), items_.view(), row_items_};
  const size_t item = dtype_size(dtype_);
  const Conversion* conversion = conversion_of(dtype_);
  for (size_t at = 0; at < in.size();
       at += image_items_ * item, out += how.rows.outputs * how.items.outputs * item)
    kernels().resample(how, item, conversion, &in[at], out, scratch);
}

}  // namespace replaydb
