#include "schema/reduce.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"
#include "schema/dtype.h"

namespace replaydb {
namespace {

// The source pixels under one output pixel, and the share of each.
struct Footprint {
  size_t first = 0;
  std::vector<double> shares;
};

std::vector<Footprint> footprints(size_t from, size_t to) {
  std::vector<Footprint> all(to);
  for (size_t i = 0; i < to; ++i) {
    all[i].first = i * from / to;
    for (size_t j = all[i].first; j * to < (i + 1) * from; ++j) {
      const size_t overlap = std::min((j + 1) * to, (i + 1) * from) - std::max(j * to, i * from);
      all[i].shares.push_back(static_cast<double>(overlap) / static_cast<double>(from));
    }
  }
  return all;
}

// Item offsets of one channel of one image.
struct Plane {
  size_t image_stride;
  size_t channel_stride;
  size_t row_stride;
  size_t pixel_stride;

  Plane(size_t height, size_t width, size_t channels, bool channels_last)
      : image_stride(height * width * channels),
        channel_stride(channels_last ? 1 : height * width),
        row_stride(channels_last ? width * channels : width),
        pixel_stride(channels_last ? channels : 1) {}
};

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
void reduce_as(const Field& field, size_t length, const std::byte* in, std::byte* out) {
  Shape from = *field.shape;
  if (from[0] == kVariable) from[0] = 1;
  const Shape to = sampled_shape(field);
  const auto [height, channels] = find_image_axes(from);
  const bool channels_last = channels > height;
  const Plane source(from[height], from[height + 1], channels ? from[*channels] : 1, channels_last);
  const size_t out_channels = channels ? to[*channels] : 1;
  const Plane target(to[height], to[height + 1], out_channels, channels_last);
  const auto rows = footprints(from[height], to[height]);
  const auto columns = footprints(from[height + 1], to[height + 1]);
  const auto item = [&](size_t offset) { return static_cast<double>(load<T>(in + offset * sizeof(T))); };
  const auto pixel = [&](size_t offset) {
    if (!field.grayscale) return item(offset);
    // ITU-R BT.601 luma.
    return 0.299 * item(offset) + 0.587 * item(offset + source.channel_stride) +
           0.114 * item(offset + 2 * source.channel_stride);
  };
  std::vector<double> line(from[height + 1]);
  const size_t planes = length * element_count(from) / source.image_stride * out_channels;
  for (size_t plane = 0; plane < planes; ++plane) {
    const size_t image = plane / out_channels;
    const size_t channel = plane % out_channels;
    const size_t origin =
        image * source.image_stride + channel * (field.grayscale ? 3 : 1) * source.channel_stride;
    for (size_t y = 0; y < rows.size(); ++y) {
      std::ranges::fill(line, 0.0);
      for (size_t i = 0; i < rows[y].shares.size(); ++i) {
        const size_t start = origin + (rows[y].first + i) * source.row_stride;
        for (size_t x = 0; x < line.size(); ++x)
          line[x] += rows[y].shares[i] * pixel(start + x * source.pixel_stride);
      }
      const size_t start =
          image * target.image_stride + channel * target.channel_stride + y * target.row_stride;
      for (size_t x = 0; x < columns.size(); ++x) {
        double sum = 0;
        for (size_t i = 0; i < columns[x].shares.size(); ++i)
          sum += columns[x].shares[i] * line[columns[x].first + i];
        save(out + (start + x * target.pixel_stride) * sizeof(T), from_average<T>(sum));
      }
    }
  }
}

}  // namespace

ImageAxes find_image_axes(const Shape& shape) {
  const size_t rank = shape.size();
  if (rank == 2) return {0, {}};
  const bool channels_last = shape[rank - 1] <= 32 && shape[rank - 1] < shape[rank - 3];
  return channels_last ? ImageAxes{rank - 3, rank - 1} : ImageAxes{rank - 2, rank - 3};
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
    refuse("grayscale and resize need integers or floats");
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

void reduce_image(const Field& field, size_t length, const std::byte* in, std::byte* out) {
  visit_scalar(*field.dtype, [&]<class T>(T) { reduce_as<T>(field, length, in, out); });
}

}  // namespace replaydb
