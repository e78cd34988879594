// declare_cameras(), which chooses the fields that the merge command stores with a loss.

#include "maintenance/scanner.h"
#include "schema/levels.h"
#include "schema/names.h"

namespace replaydb {
namespace {

constexpr int64_t kShortestCameraSide = 16;
constexpr uint64_t kStepsLookedAt = 16;
// Bytes that all lie below this are taken for classes or symbols.
constexpr std::byte kFewestGreyLevels{32};

// Returns a field's name as lower-case words between spaces.
std::string words_of(std::string name) {
  for (char& letter : name)
    letter = std::isalpha(static_cast<unsigned char>(letter)) != 0 ? static_cast<char>(letter | ' ') : ' ';
  return ' ' + name + ' ';
}

bool is_named(const ColumnSpec& column, const char* word) {
  return words_of(column.name()).find(word) != std::string::npos;
}

bool holds_in_sample(Scanner& source, const ColumnSpec& column, const std::function<bool(ByteSpan)>& test) {
  const uint64_t steps = source.snapshot().size();
  const uint64_t count = std::min(steps, kStepsLookedAt);
  return std::ranges::all_of(std::views::iota(uint64_t{0}, count), [&](uint64_t i) {
    source.start_at(i * steps / count);
    return test(source.reader().decoded(column).bytes);
  });
}

// The values of a mask are classes, which neither averaging nor a lossy codec would keep.
bool holds_classes(Scanner& source, const ColumnSpec& column) {
  constexpr std::array kWords = {" seg ", "segmentation", "semantic", "instance",
                                 "mask ", "masks ",       " label ",  " labels "};
  if (std::ranges::any_of(kWords, [&](const char* word) { return is_named(column, word); })) return true;
  bool has_values = false;
  return column.dtype() == DType::uint8 &&
         holds_in_sample(source, column,
                         [&](ByteSpan value) {
                           has_values |= !value.empty();
                           return value.empty() || std::ranges::max(value) < kFewestGreyLevels;
                         }) &&
         has_values;
}

bool holds_8_bits(Scanner& source, const ColumnSpec& column) {
  if (!is_float(column.dtype())) return column.dtype() == DType::uint8;
  Bytes levels;
  return !column.field.store_as && holds_in_sample(source, column, [&](ByteSpan value) {
    return narrow_to_levels(value, dtype_size(column.dtype()), levels) != Levels::none;
  });
}

bool is_camera(Scanner& source, const ColumnSpec& column) {
  const auto axes = column.variable() ? std::nullopt : picture_axes(column.field, column.shape);
  if (!axes || std::min(column.shape[axes->height], column.shape[axes->height + 1]) < kShortestCameraSide ||
      root_of(column.name()) == "action" || has_meaning(column.field) || holds_classes(source, column))
    return false;
  if (!is_float(column.dtype())) return column.dtype() == DType::uint8 || column.dtype() == DType::uint16;
  // A table of floats is as likely to be an encoder's tokens.
  return axes->channels || is_named(column, "depth") || holds_8_bits(source, column);
}

}  // namespace

std::vector<Field> declare_cameras(const std::vector<Path>& sources, const Field& losses) {
  std::vector<Field> cameras;
  for (const Path& path : sources) {
    with_store(path, [&](const Path& directory) {
      Scanner source(directory);
      for (const ColumnSpec& column : source.snapshot().schema()->columns) {
        if (column.predecessor >= 0 || column.hidden || !is_camera(source, column)) continue;
        const auto known = std::ranges::find(cameras, column.name(), &Field::name);
        Field& field = known != cameras.end() ? *known : cameras.emplace_back(losses);
        field.name = column.name();
        if (is_named(column, "depth") || !holds_8_bits(source, column))
          field.jpeg = field.video = std::nullopt;
      }
    });
  }
  return cameras;
}

}  // namespace replaydb
