#include "maintenance/redeclare.h"

#include "maintenance/column_copier.h"
#include "schema/infer.h"
#include "schema/layout.h"
#include "schema/levels.h"
#include "schema/names.h"

namespace replaydb {
namespace {

constexpr int64_t kShortestCameraSide = 16;
constexpr uint64_t kStepsLookedAt = 16;

// Makes the reader start on a live step, of which `position` come earlier.
void start_at(Scanner& source, uint64_t position) {
  source.reader().start(source.rows().at(source.snapshot().live().seq_at(position)));
}

void take_layout(ColumnSpec& column, const ColumnSpec& from) {
  std::tie(column.layout, column.planes, column.grey) = std::tie(from.layout, from.planes, from.grey);
}

// A new store's layouts depend on its first step, which may show that a value is a stack of frames.
void lay_out_as_first_step(Scanner& source, std::vector<ColumnSpec>& columns) {
  std::vector<Value> values;
  if (source.snapshot().size() > 0) {
    start_at(source, 0);
    for (const ColumnSpec& column : source.snapshot().schema()->columns) {
      const ColumnBytes value = column.variable() ? ColumnBytes() : source.reader().decoded(column);
      if (value.present)
        values.push_back({column.name(), column.stored_dtype, value.bytes.data(), column.shape});
    }
  }
  for (ColumnSpec& column : columns) take_layout(column, {});
  choose_layouts(columns, values, false);
}

// Returns a field's name as lower-case words between spaces.
std::string words_of(std::string name) {
  for (char& letter : name)
    letter = std::isalpha(static_cast<unsigned char>(letter)) != 0 ? static_cast<char>(letter | ' ') : ' ';
  return ' ' + name + ' ';
}

// The values of a mask are classes, which neither averaging nor a lossy codec would keep.
bool is_camera(const ColumnSpec& column) {
  const auto axes = column.variable() ? std::nullopt : picture_axes(column.field, column.shape);
  if (!axes || std::min(column.shape[axes->height], column.shape[axes->height + 1]) < kShortestCameraSide)
    return false;
  const std::string words = words_of(column.name());
  const auto is_named = [&](const char* word) { return words.find(word) != std::string::npos; };
  return (column.dtype() == DType::uint8 || column.dtype() == DType::uint16 || is_float(column.dtype())) &&
         root_of(column.name()) != "action" && !has_meaning(column.field) &&
         std::ranges::none_of(std::array{" seg ", "segmentation", "semantic", "instance", "mask ", "masks ", " label ", " labels "},
                              is_named);
}

bool holds_8_bits(Scanner& source, const ColumnSpec& column) {
  if (!is_float(column.dtype())) return column.dtype() == DType::uint8;
  if (column.field.store_as) return false;
  const uint64_t steps = source.snapshot().size();
  const uint64_t count = std::min(steps, kStepsLookedAt);
  Bytes levels;
  return std::ranges::all_of(std::views::iota(uint64_t{0}, count), [&](uint64_t i) {
    start_at(source, i * steps / count);
    return narrow_to_levels(source.reader().decoded(column).bytes, dtype_size(column.dtype()), levels) !=
           Levels::none;
  });
}

}  // namespace

SchemaRef redeclare(Scanner& source, std::span<const Field> declared, const Schema* first) {
  const Schema& stored = *source.snapshot().schema();
  if (declared.empty()) return source.snapshot().schema();
  std::vector<ColumnSpec> columns;
  columns.reserve(stored.columns.size());
  for (const ColumnSpec& column : stored.columns) columns.push_back(with_declarations(column, declared));
  lay_out_as_first_step(source, columns);
  for (ColumnSpec& column : columns) {
    const ColumnSpec& before = stored.columns[column.index];
    const bool converts = needs_conversion(before, column);
    if (is_lossy(before.field) || (!converts && before.field.role == column.field.role))
      take_layout(column, before);
    const int64_t earlier = first != nullptr ? first->find(column.name()) : -1;
    if (earlier < 0 || sampled_shape(column.field) != first->columns[earlier].shape) continue;
    const ColumnSpec& model = first->columns[earlier];
    // Cameras of different sizes become one field if they are resized alike.
    if (column.field.resize && column.field.resize == model.field.resize &&
        column.field.grayscale == model.field.grayscale)
      column.field.shape = model.field.shape;
    if (converts && !column.grey && is_lossy(column.field) && is_lossy(model.field))
      take_layout(column, model);
  }
  const auto late = columns.begin() + static_cast<int64_t>(stored.row_columns);
  return std::make_shared<const Schema>(SchemaRecord{{}, {columns.begin(), late}},
                                        std::span(late, columns.end()));
}

std::vector<Field> declare_cameras(const std::vector<Path>& sources, const Field& losses) {
  std::map<std::string, Field> cameras;
  for (const Path& path : sources) {
    with_store(path, [&](const Path& directory) {
      Scanner source(directory);
      for (const ColumnSpec& column : source.snapshot().schema()->columns) {
        if (column.predecessor >= 0 || column.hidden || !is_camera(column)) continue;
        Field& field = cameras.try_emplace(column.name(), losses).first->second;
        field.name = column.name();
        if (words_of(field.name).find("depth") != std::string::npos || !holds_8_bits(source, column))
          field.jpeg = field.video = std::nullopt;
      }
    });
  }
  std::vector<Field> declared;
  for (const auto& [name, field] : cameras) {
    if (field.resize || is_lossy(field)) declared.push_back(field);
  }
  return declared;
}

}  // namespace replaydb
