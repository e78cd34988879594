#include "schema/infer.h"

#include <algorithm>
#include <set>

#include "replaydb/units.h"
#include "schema/advice.h"
#include "schema/layout.h"
#include "schema/names.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

// Replaces the prefix `from` with `to`, if `name` is `from` or is nested under `from`.
std::optional<std::string> replace_prefix(std::string_view name, std::string_view from, std::string_view to) {
  if (!name.starts_with(from) || !covers(from, name)) return {};
  return std::string(to).append(name.substr(from.size()));
}

std::optional<std::string> declared_predecessor(std::span<const Field> declared, std::string_view name) {
  for (const Field& field : declared) {
    if (auto base = field.next_of ? replace_prefix(name, field.name, *field.next_of) : std::nullopt)
      return base;
  }
  return {};
}

std::string successor_name(std::span<const Field> declared, const std::string& name) {
  for (const Field& field : declared) {
    if (auto next = field.next_of ? replace_prefix(name, *field.next_of, field.name) : std::nullopt)
      return *next;
  }
  return std::string(kNextPrefix) + name;
}

bool declares(const Field& declaration, const Field& field) {
  const auto base = predecessor_of(field);
  return covers(declaration.name, field.name) || (base && covers(declaration.name, *base));
}

// The more specific declaration wins, and `usual_role` applies if none gives a role.
ColumnSpec declared_column(std::span<const Field> declared, std::string_view name, Role usual_role) {
  check_name(name);
  ColumnSpec column;
  Field& field = column.field;
  field.name = name;
  field.next_of = declared_predecessor(declared, name);
  std::vector<const Field*> matches;
  for (const Field& declaration : declared) {
    if (declares(declaration, field)) matches.push_back(&declaration);
  }
  std::ranges::stable_sort(matches, {}, [&](const Field* match) {
    return std::pair(field.next_of && covers(match->name, name), match->name.size());
  });
  field.role = usual_role;
  size_t group = root_of(name).size();
  for (const Field* match : matches) {
    if (match->shape) field.shape = match->shape;
    if (match->dtype) field.dtype = match->dtype;
    if (match->store_as) field.store_as = match->store_as;
    if (match->resize) field.resize = match->resize;
    if (is_lossy(*match)) std::tie(field.jpeg, field.video) = std::tie(match->jpeg, match->video);
    field.optional |= match->optional;
    field.grayscale |= match->grayscale;
    field.inexact |= match->inexact;
    if (match->role != Role::none && covers(match->name, name)) {
      field.role = match->role;
      if (match->name.size() < name.size()) group = std::max(group, match->name.size());
    }
  }
  if (has_meaning(field) && group < name.size()) {
    // The agent of "reward.a" and of "a.reward" is "a".
    std::vector<std::string> parts = split_name(name);
    if (conventional_role(parts.front()) == Role::none && conventional_role(parts.back()) != Role::none) {
      parts.pop_back();
      column.agent = parts.back();
    } else {
      column.agent = plain_name(name.substr(group + 1));
    }
  }
  return column;
}

ColumnSpec declared_column(std::span<const Field> declared, std::string_view name) {
  return declared_column(declared, name, conventional_role(root_of(name)));
}

// Whether the value was read from a field with these reducers.
bool was_reduced_alike(Field field, const Value& value, bool several) {
  if (value.losses == nullptr || !(field.grayscale || field.resize)) return false;
  field.shape = value.losses->shape_as_added;
  const Shape reduced = sampled_shape(field);
  const size_t skipped = is_variable(field) ? 1 : 0;
  return std::ranges::equal(reduced | std::views::drop(skipped),
                            value.shape | std::views::drop(skipped + (several ? 1 : 0)));
}

void fill_from_value(Field& field, const Value& value, bool several) {
  if (!field.shape && (is_text(field) || value.dtype == DType::text)) field.shape.emplace();
  if (!field.shape && was_reduced_alike(field, value, several)) field.shape = value.losses->shape_as_added;
  if (!field.shape) {
    field.shape.emplace(value.shape.begin() + (several ? 1 : 0), value.shape.end());
    const auto is_short = [&](int64_t step) {
      return value.lengths[step] != field.shape->front() && (value.present == nullptr || value.present[step]);
    };
    for (int64_t step = 0; value.lengths != nullptr && !field.shape->empty() && step < value.shape[0];
         ++step) {
      if (!is_short(step)) continue;
      fail<SchemaError>("field {}: the steps differ in length; open the store with {}",
                        quote(plain_name(field.name)), as_variable(field));
    }
  }
  if (field.dtype) return;
  const bool is_plain_reward = field.role == Role::reward && (value.untyped || !is_float(value.dtype));
  field.dtype = is_plain_reward ? DType::float32 : value.dtype;
}

// X and next_X must have the same bytes for the same value, even if one of them came as Python numbers.
void match_successor_dtypes(std::vector<ColumnSpec>& columns, std::span<const Field> declared,
                            std::span<const Value> values) {
  const auto is_free = [&](const ColumnSpec& column) {
    return std::ranges::find(values, column.name(), &Value::name)->untyped &&
           !declaration_of(declared, column.name()).dtype;
  };
  for (ColumnSpec& next : columns) {
    const auto base = predecessor_of(next.field);
    const auto now = base ? std::ranges::find(columns, *base, &ColumnSpec::name) : columns.end();
    if (now == columns.end()) continue;
    if (is_free(next) && is_float(now->dtype())) {
      next.field.dtype = now->dtype();
    } else if (is_free(*now) && now->dtype() == DType::float64 && next.dtype() == DType::float32) {
      now->field.dtype = DType::float32;
    }
  }
}

// Adds the declared columns that the first step lacks, and the X or next_X that goes with an optional column.
void add_absent_columns(std::vector<ColumnSpec>& columns, std::span<const Field> declared) {
  std::set<std::string, std::less<>> names;
  std::set<std::string, std::less<>> roots;
  for (const ColumnSpec& column : columns) {
    names.insert(column.name());
    roots.emplace(root_of(column.name()));
  }
  const auto add = [&](const std::string& name, const Field* like, bool hidden) {
    if (!names.insert(name).second) return;
    ColumnSpec column = declared_column(declared, name);
    if (like != nullptr && !column.field.shape) column.field.shape = like->shape;
    if (like != nullptr && !column.field.dtype) column.field.dtype = like->dtype;
    if (is_text(column.field) && !column.field.shape) column.field.shape.emplace();
    if (!column.field.optional && like != nullptr) return;
    if (!column.field.optional) fail<SchemaError>("field {} is declared, but the step lacks it", quote(name));
    if (!column.field.shape || !column.field.dtype) {
      fail<SchemaError>("field {} is absent from the first step, so declare its shape and dtype",
                        quote(name));
    }
    column.hidden = hidden;
    columns.push_back(std::move(column));
  };
  for (const Field& field : declared) {
    const bool is_dict = std::ranges::any_of(declared, [&](const Field& other) {
      return other.name != field.name && covers(field.name, other.name);
    });
    const auto found = std::ranges::find_if(
        columns, [&](const ColumnSpec& column) { return declares(field, column.field); });
    if (found == columns.end() && !is_dict) add(field.name, nullptr, false);
  }
  for (size_t i = 0, count = columns.size(); i < count; ++i) {
    const Field field = columns[i].field;  // a copy, since `columns` grows
    if (!field.optional || has_meaning(field)) continue;
    if (const auto base = predecessor_of(field)) {
      if (roots.contains(root_of(*base)) || std::ranges::count(declared, *base, &Field::name) > 0)
        add(std::string(*base), &field, false);
      continue;
    }
    const std::string successor = successor_name(declared, field.name);
    const bool expected = roots.contains(root_of(successor));
    if (successor.size() <= kMaxNameBytes && columns.size() < kMaxFields) add(successor, &field, !expected);
  }
}

void check_predecessors(const Schema& schema) {
  for (const ColumnSpec& column : schema.columns) {
    if (!column.field.next_of || column.predecessor >= 0) continue;
    fail<SchemaError>("field {} is declared as next_of {}, but the step has no such field; it has {}",
                      quote(column.name()), quote(*column.field.next_of), schema.list_names());
  }
}

void check_late_size(const Field& field) {
  const uint64_t bytes = stored_bytes_of(field);
  if (bytes <= kMaxUpdateBytes) return;
  fail<SchemaError>("field {}: a field that is added later may take {} a step, got {}; split the field",
                    quote(plain_name(field.name)), format_size(kMaxUpdateBytes), format_size(bytes));
}

// An integer may still not fit, which the conversion of each value finds.
bool is_wider_or_same(DType to, DType from) {
  if (to == DType::text || from == DType::text) return to == from;
  const auto kind = [](DType dtype) {
    return is_complex(dtype) ? 3 : is_float(dtype) ? 2 : dtype == DType::boolean ? 0 : 1;
  };
  return kind(to) >= kind(from) && part_size(to) >= part_size(from);
}

void check_same(const Field& stored, const Field& wanted, const char* remedy) {
  const auto differs = [&](std::string_view what, const std::string& has, const std::string& got) {
    if (has == got) return;
    fail<SchemaError>("field {} is stored with {} {}, not {}; {}", quote(plain_name(stored.name)), what, has,
                      got, remedy);
  };
  const auto dtype = [](std::optional<DType> value) {
    return std::string(value ? dtype_name(*value) : "None");
  };
  const auto sides = [](const Field& field) { return field.resize ? format_shape(*field.resize) : "None"; };
  const auto quality = [](std::optional<int> value) { return value ? std::to_string(*value) : "None"; };
  const auto flag = [](bool value) { return std::string(value ? "True" : "False"); };
  const auto role = [](Role value) { return std::string(value == Role::none ? "None" : role_name(value)); };
  if (wanted.shape && stored.shape)
    differs("shape", format_shape(*stored.shape), format_shape(*wanted.shape));
  if (wanted.dtype && stored.dtype) differs("dtype", dtype(stored.dtype), dtype(wanted.dtype));
  if (wanted.role != Role::none && (has_meaning(stored) || has_meaning(wanted)))
    differs("role", role(stored.role), role(wanted.role));
  if (wanted.inexact) differs("inexact", flag(stored.inexact), flag(wanted.inexact));
  if (wanted.store_as) differs("store_as", dtype(stored.store_as), dtype(wanted.store_as));
  if (wanted.resize) differs("resize", sides(stored), sides(wanted));
  if (wanted.jpeg) differs("jpeg", quality(stored.jpeg), quality(wanted.jpeg));
  if (wanted.video) differs("video", quality(stored.video), quality(wanted.video));
  if (wanted.grayscale) differs("grayscale", flag(stored.grayscale), flag(wanted.grayscale));
  if (wanted.optional) differs("optional", flag(stored.optional), flag(wanted.optional));
  if (wanted.next_of)
    differs("next_of", quote(predecessor_of(stored).value_or("None")), quote(*wanted.next_of));
}

}  // namespace

std::unique_ptr<Schema> with_field(const Schema& stored, const Field& field) {
  ColumnSpec column = declared_column({&field, 1}, field.name);
  SchemaRecord record = stored.of_rows();
  std::vector late(stored.late_columns().begin(), stored.late_columns().end());
  if (const int64_t known = stored.find(field.name); known >= 0) {
    check_same(stored.columns[known].field, field, "choose another name");
    if (!stored.columns[known].hidden) return nullptr;
    record.columns[known].hidden = false;
    return std::make_unique<Schema>(std::move(record), late);
  }
  if (!field.dtype)
    fail<SchemaError>(R"(field {} needs a dtype, as in Field((3,), "float32") or Field(dtype="str"))",
                      quote(field.name));
  column.field.optional = true;
  if (!column.field.shape) column.field.shape.emplace();
  column.late = stored.complete();
  choose_layouts({&column, 1}, {}, false);
  if (column.late) {
    check_late_size(column.field);
    late.push_back(column);
  } else if (const auto earlier = std::ranges::find(record.declared, field.name, &Field::name);
             earlier != record.declared.end()) {
    check_same(*earlier, field, "choose another name");
    earlier->shape = column.field.shape;
    earlier->dtype = column.field.dtype;
    earlier->optional = true;
    if (field.role != Role::none) earlier->role = field.role;
  } else {
    record.declared.push_back(column.field);
  }
  auto schema = std::make_unique<Schema>(std::move(record), late);
  check_predecessors(*schema);
  return schema;
}

Schema infer_schema(std::span<const Field> declared, std::span<const Value> values, bool several) {
  if (values.size() > kMaxFields)
    fail<SchemaError>("a step may have {} fields, got {}", kMaxFields, values.size());
  SchemaRecord record;
  for (const Value& value : values) {
    if (value.present != nullptr &&
        std::none_of(value.present, value.present + value.shape[0], std::identity()))
      continue;
    record.columns.push_back(declared_column(declared, value.name));
    fill_from_value(record.columns.back().field, value, several);
  }
  if (record.columns.empty() && declared.empty()) fail<SchemaError>("a step needs at least one field");
  match_successor_dtypes(record.columns, declared, values);
  add_absent_columns(record.columns, declared);
  choose_layouts(record.columns, values, several);
  Schema schema(std::move(record));
  check_predecessors(schema);
  return schema;
}

void check_declarations(const Schema& stored, std::span<const Field> declared, const char* remedy) {
  for (const Field& field : declared) {
    const auto earlier = std::ranges::find(stored.declared, field.name, &Field::name);
    if (earlier != stored.declared.end()) check_same(*earlier, field, remedy);
    const auto is_declared = [&](const ColumnSpec& column) { return declares(field, column.field); };
    if (stored.complete() && std::ranges::none_of(stored.columns, is_declared)) {
      fail<SchemaError>("the store has no field {}; it has {}", quote(field.name), stored.list_names());
    }
  }
  if (declared.empty()) return;
  for (const ColumnSpec& column : stored.columns) {
    if (column.late && std::ranges::count(declared, column.name(), &Field::name) == 0) continue;
    check_same(column.field, declaration_of(declared, column.name()), remedy);
  }
}

ColumnSpec with_declarations(ColumnSpec column, std::span<const Field> declared) {
  Field& field = column.field;
  std::vector<Field> with_twin(declared.begin(), declared.end());
  with_twin.push_back({.name = field.name, .next_of = field.next_of});
  const ColumnSpec declaration = declared_column(with_twin, field.name, Role::none);
  const Field& wanted = declaration.field;
  if (wanted.dtype && !is_wider_or_same(*wanted.dtype, column.dtype())) {
    fail<SchemaError>("field {} is stored as {}, and {} is not wider; choose a wider dtype, or leave it out",
                      quote(plain_name(field.name)), dtype_name(column.dtype()), dtype_name(*wanted.dtype));
  }
  if (wanted.dtype) field.dtype = wanted.dtype;
  if (wanted.resize) field.resize = wanted.resize;
  if (is_lossy(wanted))
    std::tie(field.jpeg, field.video, field.store_as) = std::tie(wanted.jpeg, wanted.video, wanted.store_as);
  if (wanted.role != Role::none)
    std::tie(field.role, column.agent) = std::tie(wanted.role, declaration.agent);
  return column;
}

Field declaration_of(std::span<const Field> declared, std::string_view name) {
  return declared_column(declared, name, Role::none).field;
}

std::vector<Field> all_declarations(const Schema& stored, std::span<const Field> more) {
  std::vector<Field> all(stored.declared.begin(), stored.declared.end());
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

}  // namespace replaydb
