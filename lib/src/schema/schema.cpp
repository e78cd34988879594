#include "schema/schema.h"

#include <algorithm>

#include "replaydb/units.h"
#include "schema/layout.h"
#include "schema/names.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

void check_shape(const Field& field) {
  const Shape& shape = *field.shape;
  if (shape.size() > kMaxAxes)
    fail<SchemaError>("field {}: at most {} axes are allowed", quote(field.name), kMaxAxes);
  auto bytes = static_cast<double>(dtype_size(field.dtype.value_or(DType::uint8)));
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] < (i == 0 ? kVariable : 0)) {
      fail<SchemaError>("field {}: only the first axis may be variable, got shape {}", quote(field.name),
                        format_shape(shape));
    }
    bytes *= static_cast<double>(std::max<int64_t>(shape[i], 1));
  }
  if (bytes > kMaxStepBytes) {
    fail<SchemaError>("field {}: shape {} is past the limit of {} a step", quote(field.name),
                      format_shape(shape), format_size(kMaxStepBytes));
  }
}

void derive_sizes(ColumnSpec& column) {
  const Field& field = column.field;
  if (!field.shape || !field.dtype) fail<SchemaError>("field {} lacks a shape or dtype", quote(field.name));
  check_declaration(field);
  column.shape = sampled_shape(field);
  column.stored_dtype = stored_dtype_of(field);
  column.items = element_count(column.shape);
  column.bytes = column.items * dtype_size(column.stored_dtype);
  const bool variable = is_variable(field);
  const bool in_row = column.layout == Layout::in_row;
  const size_t most_planes = variable ? 1 : column.layout == Layout::stacked ? kMaxStackedPlanes : kMaxPlanes;
  const bool splits = column.planes >= 1 && column.planes <= most_planes && column.items > 0 &&
                      column.items % column.planes == 0 && !has_meaning(field);
  const bool lays_out = is_lossy(field) ? has_jpeg_layout(column) : in_row ? column.planes == 0 : splits;
  if (column.layout > Layout::variable || variable != column.variable() || !lays_out)
    fail<SchemaError>("field {}: shape {} cannot be stored", quote(field.name), format_shape(*field.shape));
  column.picture = plane_shape(column);
}

// Returns the coarser of the two dtypes, since a value that went into both columns has been rounded to it.
std::optional<DType> comparison_dtype(const ColumnSpec& now, const ColumnSpec& next) {
  if (now.stored_dtype == next.stored_dtype && now.layout == next.layout && now.planes == next.planes)
    return {};
  return std::ranges::min(now.stored_dtype, next.stored_dtype, {}, [](DType dtype) {
    return std::pair(is_float(dtype) || is_complex(dtype), part_size(dtype));
  });
}

}  // namespace

void check_declaration(const Field& field) {
  check_name(field.name);
  const auto refuse = [&](std::string_view reason) {
    fail<SchemaError>("field {}: {}", quote(field.name), reason);
  };
  const auto refuse_role = [&](std::string_view reason) {
    refuse(fmt::format("{}; Field(role=\"data\") makes it an ordinary field", reason));
  };
  if ((field.dtype && !is_known(*field.dtype)) || field.role > Role::data) refuse("unknown dtype or role");
  if (field.shape) check_shape(field);
  const bool loses = field.store_as || field.grayscale || field.resize || is_lossy(field);
  if (is_text(field) && loses) refuse("a text cannot have store_as, grayscale, resize, jpeg or video");
  if (is_text(field) && has_meaning(field)) refuse_role("a text cannot be a reward or an end flag");
  if (is_text(field) && field.shape && !field.shape->empty())
    refuse("a text has no axes; leave the shape out, and give each text a field of its own");
  if (field.next_of && (*field.next_of == field.name || has_meaning(field)))
    refuse("next_of names another field, and does not go with a role");
  if (field.store_as) {
    const bool narrows = !field.dtype || (is_float(*field.dtype) && *field.store_as <= *field.dtype);
    if (!is_float(*field.store_as) || !narrows)
      refuse("store_as takes a narrower float type, for a float field");
  }
  if (field.role == Role::reward && field.dtype && !is_float(*field.dtype))
    refuse_role("a reward needs a float dtype");
  if (has_meaning(field) && is_variable(field)) refuse_role("a reward or end flag needs a fixed shape");
  if (field.resize && std::min(field.resize->at(0), field.resize->at(1)) < 1)
    refuse("resize needs positive sides");
  if (field.shape) sampled_shape(field);
  if (is_lossy(field)) check_lossy(field);
}

Schema::Schema(SchemaRecord record, std::span<const ColumnSpec> late)
    : SchemaRecord(std::move(record)), row_columns(columns.size()) {
  columns.insert(columns.end(), late.begin(), late.end());
  if (columns.size() > kMaxFields)
    fail<SchemaError>("a step may have {} fields, got {}", kMaxFields, columns.size());
  if (late.size() > kMaxLateFields)
    fail<SchemaError>("{} fields may be added to a store that has steps; declare more before the first step",
                      kMaxLateFields);
  size_t optionals = 0;
  for (size_t i = 0; i < columns.size(); ++i) {
    ColumnSpec& column = columns[i];
    derive_sizes(column);
    column.index = i;
    column.late = i >= row_columns;
    if (column.late && (!column.field.optional || column.field.role == Role::end))
      fail<SchemaError>(
          "field {}: an end flag cannot be added later, since that would move episodes' bounds; choose "
          "another name, or role=\"data\"",
          quote(column.name()));
    if (column.field.optional && !column.late) column.presence_bit = optionals++;
    if (!by_name_.emplace(column.name(), i).second)
      fail<SchemaError>("field {} came twice", quote(column.name()));
    if (column.name().find('\\') != std::string::npos) by_plain_name_.emplace(plain_name(column.name()), i);
  }
  row_bytes = kRowHeaderBytes + (optionals + 7) / 8;
  size_t late_bytes = 0;
  for (ColumnSpec& column : columns) {
    check_nesting(column);
    if (!column.variable()) {
      stored_step_bytes += column.bytes;
      sampled_step_bytes += column.hidden ? 0 : column.sampled_bytes();
      const size_t input_items = element_count(*column.field.shape);
      scratch_bytes = std::max<uint64_t>(
          scratch_bytes, column.reduced() ? 2 * input_items * dtype_size(column.dtype()) : column.bytes);
    }
    const auto base = predecessor_of(column.field);
    column.predecessor = base ? find(*base) : -1;
    if (column.field.role == Role::reward) rewards.push_back(column.index);
    if (!column.late) place_in_row(column);
    late_bytes += column.late && !column.framed() ? column.bytes : 0;
  }
  std::stable_partition(framed.begin(), framed.end(), [&](size_t i) { return columns[i].predecessor < 0; });
  if (sampled_step_bytes > kMaxStepBytes || row_bytes + late_bytes > 4 * kMiB) {
    fail<SchemaError>("a step may take {}, of which 4 MiB in rewards, flags and small fields; got {}",
                      format_size(kMaxStepBytes), format_size(sampled_step_bytes));
  }
}

void Schema::check_nesting(const ColumnSpec& column) const {
  const std::string_view name = column.name();
  for (size_t dot = root_of(name).size(); dot < name.size();
       dot += 1 + root_of(name.substr(dot + 1)).size()) {
    if (find(name.substr(0, dot)) >= 0)
      fail<SchemaError>("field {} is both an array and a dict", quote(name.substr(0, dot)));
  }
}

void Schema::place_in_row(ColumnSpec& column) {
  column.offset = row_bytes;
  column.first_plane = planes;
  row_bytes += column.framed() ? column.planes * kFrameRefBytes : column.bytes;
  planes += column.planes;
  if (std::cmp_greater_equal(column.predecessor, row_columns)) column.predecessor = -1;
  if (column.predecessor >= 0) {
    successors.push_back(column.index);
    column.compared_as = comparison_dtype(columns[column.predecessor], column);
  }
  if (column.field.role == Role::end) ends.push_back(column.index);
  if (column.framed()) framed.push_back(column.index);
}

SchemaRecord Schema::of_rows() const {
  return {declared, {columns.begin(), columns.end() - std::ssize(late_columns())}};
}

Bytes Schema::encode_late() const {
  const auto late = late_columns();
  return late.empty() ? Bytes() : encode_record(SchemaRecord{{}, {late.begin(), late.end()}});
}

std::shared_ptr<const Schema> Schema::decode(ByteSpan sealed, ByteSpan sealed_late) {
  try {
    const auto late =
        sealed_late.empty() ? SchemaRecord() : decode_record<SchemaRecord>(sealed_late, "the schema");
    return std::make_shared<const Schema>(decode_record<SchemaRecord>(sealed, "the schema"), late.columns);
  } catch (const SchemaError& error) {
    fail<CorruptError>("the schema is damaged: {}", error.what());
  }
}

int64_t Schema::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? -1 : static_cast<int64_t>(found->second);
}

std::vector<size_t> Schema::select(const std::optional<std::vector<std::string>>& names) const {
  std::vector<size_t> chosen;
  chosen.reserve(columns.size());
  const auto choose = [&](size_t index) {
    if (!columns[index].hidden) chosen.push_back(index);
  };
  if (!names) {
    for (const ColumnSpec& column : columns) choose(column.index);
    return chosen;
  }
  const auto drop_repeats = [&] {
    std::ranges::sort(chosen);
    chosen.erase(std::unique(chosen.begin(), chosen.end()), chosen.end());
  };
  for (const std::string& name : *names) {
    const size_t before = chosen.size();
    const auto choose_covered = [&](const auto& spellings) {
      for (auto at = spellings.lower_bound(name); at != spellings.end() && at->first.starts_with(name);
           ++at) {
        if (covers(name, columns[at->second].name())) choose(at->second);
      }
    };
    choose_covered(by_name_);
    choose_covered(by_plain_name_);
    if (chosen.size() == before && complete())
      fail<SchemaError>("the store has no field {}; it has {}", quote(name), list_names());
    if (chosen.size() > 2 * columns.size()) drop_repeats();
  }
  drop_repeats();
  return chosen;
}

size_t Schema::numbered_members(std::string_view name) const {
  for (size_t count = 0;; ++count) {
    const std::string member = fmt::format("{}.{}", name, count);
    const auto nested = by_name_.lower_bound(member + '.');
    if (find(member) < 0 && (nested == by_name_.end() || !covers(member, nested->first))) return count;
  }
}

std::string Schema::list_names() const {
  std::string text;
  for (const ColumnSpec& column : columns) {
    if (text.size() > 400) return text + ", ...";
    if (!column.hidden) text += (text.empty() ? "" : ", ") + quote(plain_name(column.name()));
  }
  return text;
}

}  // namespace replaydb
