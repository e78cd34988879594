#include "schema/layout.h"

#include "schema/input.h"
#include "schema/names.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

// Below these sizes, a reference and a second read cost more than sharing the bytes saves.
constexpr size_t kSmallestFramedBytes = 512;
constexpr size_t kSmallestPlaneBytes = 128;

constexpr int64_t kWidestJpeg = 16384;
constexpr size_t kMostJpegPlanes = 4096;

// X and next_X in the first step. Either is null if the step lacks it.
struct Twins {
  const Value* now = nullptr;
  const Value* next = nullptr;
};

Twins find_twins(std::span<const Value> values, std::string_view name) {
  const std::string_view base = without_next(name).value_or(name);
  Twins twins;
  for (const Value& value : values) {
    if (value.name == base) twins.now = &value;
    if (without_next(value.name) == base) twins.next = &value;
  }
  return twins;
}

enum class Shift { no, yes, unknown };  // equal frames move along any axis

// Whether next_X is X moved by one along an axis, which counts back from the last.
Shift find_shift(Twins twins, size_t from_last, bool several) {
  const auto [now, next] = twins;
  if (now == nullptr || next == nullptr || now->dtype != next->dtype) return Shift::no;
  const auto shape = now->shape.subspan(several ? 1 : 0);
  if (!std::ranges::equal(now->shape, next->shape) || shape.size() < std::max<size_t>(2, from_last + 1))
    return Shift::no;
  const size_t item = dtype_size(now->dtype);
  if (element_count(shape) == 0 || element_count(shape) * item > 16 * kMiB) return Shift::no;
  Bytes before;
  Bytes after;
  const ByteSpan a = contiguous_step(*now, several, 0, shape[0], before);
  const ByteSpan b = contiguous_step(*next, several, 0, shape[0], after);
  const size_t stride = item * element_count(shape.last(from_last));
  const size_t run = item * element_count(shape.last(from_last + 1));
  for (size_t at = 0; at < a.size(); at += run) {
    if (std::memcmp(&a[at] + stride, &b[at], run - stride) != 0) return Shift::no;
  }
  return std::ranges::equal(a, b) ? Shift::unknown : Shift::yes;
}

// A camera that recurs in a field with no twin is shared only if both are cut alike.
bool may_be_stack_of_three(std::span<const Value> values, std::string_view name, bool several) {
  Twins twins = find_twins(values, name);
  const auto is_like_it = [&](const Value& value) {
    return without_next(value.name) && std::ranges::equal(value.shape, twins.now->shape);
  };
  if (twins.next == nullptr && twins.now != nullptr && std::ranges::any_of(values, is_like_it))
    twins.next = twins.now;
  return find_shift(twins, 0, several) != Shift::no;
}

// Each plane is one picture, or one channel of all.
std::pair<Layout, size_t> jpeg_layout(const Shape& shape, bool grey) {
  const auto [height, channels] = find_image_axes(shape);
  const bool stacks_last = channels > height && shape.back() != 1 && (shape.back() != 3 || grey);
  if (stacks_last) return {Layout::interleaved, shape.back()};
  return {Layout::stacked, element_count(std::span(shape).first(height))};
}

void choose_jpeg_layout(Leaf& leaf, const Shape& shape, Twins twins, bool several) {
  if (const auto channels = find_image_axes(shape).channels; channels && shape[*channels] % 3 == 0) {
    leaf.grey =
        leaf.field.grayscale || find_shift(twins, shape.size() - 1 - *channels, several) == Shift::yes;
  }
  std::tie(leaf.layout, leaf.planes) = jpeg_layout(shape, leaf.grey);
}

}  // namespace

void choose_layout(Leaf& leaf, std::span<const Value> values, bool several) {
  const Field& field = leaf.field;
  check_declaration(field);
  Shape shape = sampled_shape(field);
  const size_t bytes = element_count(shape) * dtype_size(field.store_as.value_or(*field.dtype));
  if (!field.shape->empty() && field.shape->front() == kVariable) {
    leaf.layout = Layout::variable;
    leaf.planes = 1;
    return;
  }
  if (field.jpeg) return choose_jpeg_layout(leaf, shape, find_twins(values, field.name), several);
  if (bytes < kSmallestFramedBytes || field.role != Role::none) return;
  leaf.layout = Layout::stacked;
  leaf.planes = 1;
  std::erase(shape, 1);
  if (shape.size() < 2) return;
  const auto usable = [&](size_t planes) {
    return planes <= kMaxPlanes && bytes / planes >= kSmallestPlaneBytes;
  };
  // A last axis of three is a colour, which decodes faster whole, unless the first step shows otherwise.
  const bool last_is_stack =
      usable(shape.back()) && shape.back() < shape.front() &&
      (shape.back() != 3 || field.grayscale || may_be_stack_of_three(values, field.name, several));
  if (last_is_stack && shape.size() <= 3) {
    leaf.layout = Layout::interleaved;
    leaf.planes = shape.back();
    return;
  }
  const bool colour_image = shape.size() == 3 && shape.back() == 3 && shape.front() > 16;
  const size_t frame_axes = shape.size() == 2 ? 1 : 2;
  for (size_t axis = 0;
       !colour_image && axis + frame_axes < shape.size() && usable(leaf.planes * shape[axis]); ++axis) {
    leaf.planes *= shape[axis];
  }
  if (leaf.planes == 1 && last_is_stack) {
    leaf.layout = Layout::interleaved;
    leaf.planes = shape.back();
  }
}

PlaneShape plane_shape(const Leaf& leaf) {
  if (leaf.planes == 0 || leaf.shape.size() < 2) return {};
  const auto [height, axis] = find_image_axes(leaf.shape);
  const size_t channels = axis ? leaf.shape[*axis] : 1;
  const bool interleaved = leaf.layout == Layout::interleaved;
  const size_t items = leaf.items / leaf.planes;
  PlaneShape plane{static_cast<size_t>(leaf.shape[height]), static_cast<size_t>(leaf.shape[height + 1])};
  const size_t pixels = plane.height * plane.width;
  plane.channels_first = axis < height && channels == 3 && items == 3 * pixels;
  if (plane.channels_first || (axis > height && !interleaved)) plane.channels = channels;
  if (items % (pixels * plane.channels) != 0) return {};
  const bool is_a_channel = axis > height ? interleaved : items == pixels;
  const bool has_alpha = interleaved && channels == 4 && !leaf.field.jpeg;
  plane.in_threes = is_a_channel && (channels % 3 == 0 || has_alpha) && !leaf.grey && !leaf.field.grayscale;
  return plane;
}

bool has_jpeg_layout(const Leaf& leaf) {
  return jpeg_layout(leaf.shape, leaf.grey) == std::pair(leaf.layout, size_t{leaf.planes});
}

void check_jpeg(const Field& field) {
  const auto refuse = [&](const std::string& reason) {
    fail<SchemaError>("field {}: jpeg {}", quote(plain_name(field.name)), reason);
  };
  if (*field.jpeg < 1 || *field.jpeg > 100)
    refuse(fmt::format("takes a quality from 1 to 100, got {}", *field.jpeg));
  if (field.store_as) refuse("stores 8 bits of each value already; leave store_as out");
  if (field.role != Role::none) refuse("is for pictures, not for a reward or an end flag");
  if (field.dtype && *field.dtype != DType::uint8 && !is_float(*field.dtype)) {
    refuse(fmt::format(
        "needs uint8, or floats that hold 8-bit values, got {}; leave it out to store the field with no loss",
        dtype_name(*field.dtype)));
  }
  if (!field.shape) return;
  const Shape shape = sampled_shape(field);
  const std::string got = format_shape(*field.shape);
  if (shape.size() < 2 || element_count(shape) == 0 || field.shape->front() == kVariable)
    refuse(fmt::format("needs pictures of a fixed shape, got {}; declare it for the cameras alone", got));
  if (shape[find_image_axes(shape).height + 1] > kWidestJpeg ||
      jpeg_layout(shape, false).second > kMostJpegPlanes) {
    refuse(fmt::format("takes up to {} pictures or channels, {} pixels wide, got shape {}; split the field",
                       kMostJpegPlanes, kWidestJpeg, got));
  }
}

}  // namespace replaydb
