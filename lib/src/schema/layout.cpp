#include "schema/layout.h"

#include "schema/input.h"
#include "schema/names.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

// Below this size, a reference and a second read cost more than sharing the bytes saves.
constexpr size_t kSmallestPlaneBytes = 128;
// Steps share no frames of a late column, so splitting it serves only to code its pictures.
constexpr size_t kSmallestLatePlaneBytes = kKiB;

constexpr size_t kMaxSmallTwinPairs = 16;

constexpr int64_t kWidestJpeg = 16384;

// X and next_X in the first step. Either is null if the step lacks it.
struct SuccessorPair {
  const Value* now = nullptr;
  const Value* next = nullptr;
};

// Finds the values of the first step, with each X paired with its next_X.
class FirstStep {
 public:
  FirstStep(std::span<const ColumnSpec> columns, std::span<const Value> values, bool several_steps)
      : several(several_steps) {
    for (const Value& value : values) by_name_[value.name] = &value;
    for (const ColumnSpec& column : columns) {
      const auto base = predecessor_of(column.field);
      if (base && by_name_.contains(column.name())) successors_[*base] = by_name_[column.name()];
    }
  }

  [[nodiscard]] SuccessorPair pair_of(const Field& field) const {
    const std::string_view base = predecessor_of(field).value_or(field.name);
    const auto in = [&](const auto& values) { return values.contains(base) ? values.at(base) : nullptr; };
    return {in(by_name_), in(successors_)};
  }
  [[nodiscard]] bool has_successor_like(const Value& value) const {
    return std::ranges::any_of(
        successors_, [&](const auto& next) { return std::ranges::equal(next.second->shape, value.shape); });
  }

  const bool several;

 private:
  std::map<std::string_view, const Value*> by_name_;
  std::map<std::string_view, const Value*> successors_;  // by their predecessors' names
};

enum class Shift { no, yes, unknown };  // unknown if all frames are equal, which fits any axis

// Whether next_X is X shifted by one along an axis, as a frame stack is. The axis counts back from the last.
Shift find_shift(SuccessorPair pair, size_t from_last, bool several) {
  const auto [now, next] = pair;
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

// A field with no next_X may repeat a camera of a field that has one. They share frames only if both are
// split alike.
bool may_be_stack_of_three(const FirstStep& step, const Field& field) {
  SuccessorPair pair = step.pair_of(field);
  if (pair.next == nullptr && pair.now != nullptr && step.has_successor_like(*pair.now)) pair.next = pair.now;
  return find_shift(pair, 0, step.several) != Shift::no;
}

// Each plane is one picture, or one channel of all the pictures.
std::pair<Layout, size_t> jpeg_layout(const Shape& shape, bool grey) {
  const auto [height, channels] = find_image_axes(shape);
  const bool stacks_last = channels > height && shape.back() != 1 && (shape.back() != 3 || grey);
  if (stacks_last) return {Layout::interleaved, shape.back()};
  return {Layout::stacked, element_count(std::span(shape).first(height))};
}

void choose_jpeg_layout(ColumnSpec& column, const Shape& shape, SuccessorPair pair, bool several) {
  if (const auto channels = find_image_axes(shape).channels; channels && shape[*channels] % 3 == 0) {
    column.grey =
        column.field.grayscale || find_shift(pair, shape.size() - 1 - *channels, several) == Shift::yes;
  }
  std::tie(column.layout, column.planes) = jpeg_layout(shape, column.grey);
}

// A clip is a trajectory's pictures in one value. Its next_X repeats all of them but one.
bool is_long_clip(const Shape& shape, size_t bytes, SuccessorPair pair) {
  if (shape.size() < 4 || pair.now == nullptr || pair.next == nullptr) return false;
  const auto pictures = static_cast<size_t>(shape.front());
  return pictures > kMaxPlanes && pictures <= kMaxStackedPlanes && bytes / pictures >= kKiB;
}

void choose_layout(ColumnSpec& column, const FirstStep& step) {
  const Field& field = column.field;
  check_declaration(field);
  Shape shape = sampled_shape(field);
  const size_t bytes = stored_bytes_of(field);
  if (is_variable(field)) {
    column.layout = Layout::variable;
    column.planes = 1;
    return;
  }
  if (is_lossy(field)) return choose_jpeg_layout(column, shape, step.pair_of(field), step.several);
  if (bytes < kSmallestCodedBytes || has_meaning(field)) return;
  column.layout = Layout::stacked;
  column.planes = 1;
  if (is_long_clip(shape, bytes, step.pair_of(field))) {
    column.planes = shape.front();
    return;
  }
  std::erase(shape, 1);
  if (shape.size() < 2) return;
  const size_t smallest = column.late ? kSmallestLatePlaneBytes : kSmallestPlaneBytes;
  const auto usable = [&](size_t planes) { return planes <= kMaxPlanes && bytes / planes >= smallest; };
  // A last axis of three is a colour, which decodes faster whole, unless the first step shows otherwise.
  const bool last_is_stack = usable(shape.back()) && shape.back() < shape.front() &&
                             (shape.back() != 3 || field.grayscale || may_be_stack_of_three(step, field));
  if (last_is_stack && shape.size() <= 3) {
    column.layout = Layout::interleaved;
    column.planes = shape.back();
    return;
  }
  const bool colour_image = shape.size() == 3 && shape.back() == 3 && shape.front() > 16;
  const size_t frame_axes = shape.size() == 2 ? 1 : 2;
  for (size_t axis = 0;
       !colour_image && axis + frame_axes < shape.size() && usable(column.planes * shape[axis]); ++axis) {
    column.planes *= shape[axis];
  }
  if (column.planes == 1 && last_is_stack) {
    column.layout = Layout::interleaved;
    column.planes = shape.back();
  }
}

// An X and a next_X that are too small to compress get frames all the same, so that a value is stored once.
void share_small_twins(std::span<ColumnSpec> columns) {
  std::map<std::string_view, ColumnSpec*> small;
  for (ColumnSpec& column : columns) {
    const Field& field = column.field;
    if (!column.framed() && !column.hidden && !column.late && !has_meaning(field) && !field.inexact &&
        stored_bytes_of(field) >= kSmallestPlaneBytes)
      small[column.name()] = &column;
  }
  std::vector<ColumnSpec*> twins;
  for (const auto& [name, next] : small) {
    const auto base = predecessor_of(next->field);
    if (!base || !small.contains(*base)) continue;
    ColumnSpec* now = small[*base];
    if (stored_dtype_of(now->field) != stored_dtype_of(next->field) ||
        stored_bytes_of(now->field) != stored_bytes_of(next->field))
      continue;
    twins.insert(twins.end(), {now, next});
  }
  // Each segment and each stream takes RAM for every column that has frames.
  if (twins.size() > 2 * kMaxSmallTwinPairs) return;
  for (ColumnSpec* column : twins) {
    column->layout = Layout::stacked;
    column->planes = 1;
  }
}

}  // namespace

DType stored_dtype_of(const Field& field) { return field.store_as.value_or(*field.dtype); }
size_t stored_bytes_of(const Field& field) {
  return element_count(sampled_shape(field)) * dtype_size(stored_dtype_of(field));
}

void choose_layouts(std::span<ColumnSpec> columns, std::span<const Value> values, bool several) {
  const FirstStep step(columns, values, several);
  for (ColumnSpec& column : columns) choose_layout(column, step);
  share_small_twins(columns);
}

PlaneShape plane_shape(const ColumnSpec& column) {
  if (column.planes == 0 || column.shape.size() < 2) return {};
  const auto [height, axis] = find_image_axes(column.shape);
  const size_t channels = axis ? column.shape[*axis] : 1;
  const bool interleaved = column.layout == Layout::interleaved;
  const size_t items = column.items / column.planes;
  PlaneShape plane{static_cast<size_t>(column.shape[height]), static_cast<size_t>(column.shape[height + 1])};
  const size_t pixels = plane.height * plane.width;
  plane.channels_first = axis < height && channels == 3 && items == 3 * pixels;
  if (plane.channels_first || (axis > height && !interleaved)) plane.channels = channels;
  if (items % (pixels * plane.channels) != 0) return {};
  const bool is_a_channel = axis > height ? interleaved : items == pixels;
  const bool has_alpha = interleaved && channels == 4 && !is_lossy(column.field);
  plane.in_threes =
      is_a_channel && (channels % 3 == 0 || has_alpha) && !column.grey && !column.field.grayscale;
  return plane;
}

bool has_jpeg_layout(const ColumnSpec& column) {
  return jpeg_layout(column.shape, column.grey) == std::pair(column.layout, size_t{column.planes});
}

void check_lossy(const Field& field) {
  const auto refuse = [&](const std::string& reason) {
    fail<SchemaError>("field {}: {} {}", quote(plain_name(field.name)), loss_name(field), reason);
  };
  if (field.jpeg && field.video) refuse("does not go with jpeg; choose one of them");
  if (const int quality = field.video ? *field.video : *field.jpeg; quality < 1 || quality > 100)
    refuse(fmt::format("takes a quality from 1 to 100, got {}", quality));
  if (field.store_as) refuse("stores 8 bits of each value already; leave store_as out");
  if (has_meaning(field)) refuse("is for pictures, not for a reward or an end flag");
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
      jpeg_layout(shape, false).second > kMaxStackedPlanes) {
    refuse(fmt::format("takes up to {} pictures or channels, {} pixels wide, got shape {}; split the field",
                       kMaxStackedPlanes, kWidestJpeg, got));
  }
}

}  // namespace replaydb
