#include "schema/infer.h"

#include <algorithm>
#include <set>

#include "schema/layout.h"
#include "schema/names.h"

namespace replaydb {
namespace {

bool declares(const Field& declaration, std::string_view name) {
  const auto base = without_next(name);
  return covers(declaration.name, name) || (base && covers(declaration.name, *base));
}

// What the declarations say of one leaf; the more specific one wins.
Leaf declared_leaf(std::span<const Field> declared, std::string_view name) {
  check_name(name);
  std::vector<const Field*> matches;
  for (const Field& field : declared) {
    if (declares(field, name)) matches.push_back(&field);
  }
  std::ranges::stable_sort(matches, {}, [](const Field* field) { return field->name.size(); });
  Leaf leaf;
  Field& field = leaf.field;
  field.name = name;
  field.role = conventional_role(root_of(name));
  size_t group = root_of(name).size();
  for (const Field* match : matches) {
    if (match->shape) field.shape = match->shape;
    if (match->dtype) field.dtype = match->dtype;
    if (match->store_as) field.store_as = match->store_as;
    if (match->resize) field.resize = match->resize;
    if (match->jpeg) field.jpeg = match->jpeg;
    field.optional |= match->optional;
    field.grayscale |= match->grayscale;
    if (match->role != Role::none && covers(match->name, name)) {
      field.role = match->role;
      if (match->name.size() < name.size()) group = std::max(group, match->name.size());
    }
  }
  if (field.role != Role::none && group < name.size()) {
    // The agent of "reward.a" and of "a.reward" is "a".
    std::vector<std::string> parts = split_name(name);
    if (conventional_role(parts.front()) == Role::none && conventional_role(parts.back()) != Role::none) {
      parts.pop_back();
      leaf.agent = parts.back();
    } else {
      leaf.agent = plain_name(name.substr(group + 1));
    }
  }
  return leaf;
}

void fill_from_value(Field& field, const Value& value, bool several) {
  if (!field.shape) {
    field.shape.emplace(value.shape.begin() + (several ? 1 : 0), value.shape.end());
    const auto is_short = [&](int64_t step) {
      return value.lengths[step] != field.shape->front() && (value.present == nullptr || value.present[step]);
    };
    for (int64_t step = 0; value.lengths != nullptr && !field.shape->empty() && step < value.shape[0];
         ++step) {
      if (!is_short(step)) continue;
      fail<SchemaError>("field {}: the steps differ in length; declare it as Field((None, ...))",
                        quote(field.name));
    }
  }
  if (field.dtype) return;
  field.dtype = value.dtype;
  if (value.untyped && value.dtype == DType::float64) field.dtype = DType::float32;
  if (value.untyped && value.dtype == DType::complex128) field.dtype = DType::complex64;
  if (field.role == Role::reward && !is_float(*field.dtype)) field.dtype = DType::float32;
}

// Declared leaves that the first step lacks, and the twins of optional ones.
void add_absent_leaves(std::vector<Leaf>& leaves, std::span<const Field> declared) {
  std::set<std::string, std::less<>> names;
  std::set<std::string, std::less<>> roots;
  for (const Leaf& leaf : leaves) {
    names.insert(leaf.name());
    roots.emplace(root_of(leaf.name()));
  }
  const auto add = [&](const std::string& name, const Field* like, bool hidden) {
    if (!names.insert(name).second) return;
    Leaf leaf = declared_leaf(declared, name);
    if (like != nullptr && !leaf.field.shape) leaf.field.shape = like->shape;
    if (like != nullptr && !leaf.field.dtype) leaf.field.dtype = like->dtype;
    if (!leaf.field.optional && like != nullptr) return;
    if (!leaf.field.optional) fail<SchemaError>("field {} is declared, but the step lacks it", quote(name));
    if (!leaf.field.shape || !leaf.field.dtype) {
      fail<SchemaError>("field {} is absent from the first step, so declare its shape and dtype",
                        quote(name));
    }
    leaf.hidden = hidden;
    leaves.push_back(std::move(leaf));
  };
  for (const Field& field : declared) {
    const bool is_dict = std::ranges::any_of(declared, [&](const Field& other) {
      return other.name != field.name && covers(field.name, other.name);
    });
    const auto found =
        std::ranges::find_if(leaves, [&](const Leaf& leaf) { return declares(field, leaf.name()); });
    if (found == leaves.end() && !is_dict) add(field.name, nullptr, false);
  }
  for (size_t i = 0, count = leaves.size(); i < count; ++i) {
    const Field field = leaves[i].field;  // a copy, since `leaves` grows
    if (!field.optional || field.role != Role::none) continue;
    if (const auto base = without_next(field.name)) {
      if (roots.contains(root_of(*base)) || std::ranges::count(declared, *base, &Field::name) > 0)
        add(std::string(*base), &field, false);
      continue;
    }
    const std::string twin = std::string(kNextPrefix) + field.name;
    const bool expected = roots.contains(root_of(twin));
    if (twin.size() <= kMaxNameBytes && leaves.size() < kMaxFields) add(twin, &field, !expected);
  }
}

void check_same(const Field& stored, const Field& wanted) {
  const auto differs = [&](std::string_view what, const std::string& has, const std::string& got) {
    if (has == got) return;
    fail<SchemaError>("field {} is stored with {} {}, not {}; leave it out, or use a new directory",
                      quote(plain_name(stored.name)), what, has, got);
  };
  const auto dtype = [](std::optional<DType> value) {
    return std::string(value ? dtype_name(*value) : "None");
  };
  const auto sides = [](const Field& field) { return field.resize ? format_shape(*field.resize) : "None"; };
  const auto flag = [](bool value) { return std::string(value ? "True" : "False"); };
  const auto role = [](Role value) {
    return std::string(value == Role::none ? "None" : value == Role::end ? "end" : "reward");
  };
  if (wanted.shape && stored.shape)
    differs("shape", format_shape(*stored.shape), format_shape(*wanted.shape));
  if (wanted.dtype && stored.dtype) differs("dtype", dtype(stored.dtype), dtype(wanted.dtype));
  if (wanted.role != Role::none) differs("role", role(stored.role), role(wanted.role));
  if (wanted.store_as) differs("store_as", dtype(stored.store_as), dtype(wanted.store_as));
  if (wanted.resize) differs("resize", sides(stored), sides(wanted));
  if (wanted.jpeg)
    differs("jpeg", stored.jpeg ? std::to_string(*stored.jpeg) : "None", std::to_string(*wanted.jpeg));
  if (wanted.grayscale) differs("grayscale", flag(stored.grayscale), flag(wanted.grayscale));
  if (wanted.optional) differs("optional", flag(stored.optional), flag(wanted.optional));
}

}  // namespace

Schema infer_schema(std::span<const Field> declared, std::span<const Value> values, bool several) {
  if (values.size() > kMaxFields)
    fail<SchemaError>("a step may have {} fields, got {}", kMaxFields, values.size());
  SchemaRecord record;
  for (const Value& value : values) {
    if (value.present != nullptr &&
        std::none_of(value.present, value.present + value.shape[0], std::identity()))
      continue;
    record.leaves.push_back(declared_leaf(declared, value.name));
    fill_from_value(record.leaves.back().field, value, several);
  }
  if (record.leaves.empty() && declared.empty()) fail<SchemaError>("a step needs at least one field");
  // X and next_X must have the same bytes for the same value, even if one of them came as Python numbers.
  for (Leaf& leaf : record.leaves) {
    const auto base = without_next(leaf.name());
    const auto twin = base ? std::ranges::find(record.leaves, *base, &Leaf::name) : record.leaves.end();
    const bool untyped = base && std::ranges::find(values, leaf.name(), &Value::name)->untyped;
    if (twin != record.leaves.end() && untyped && is_float(twin->dtype())) leaf.field.dtype = twin->dtype();
  }
  add_absent_leaves(record.leaves, declared);
  for (Leaf& leaf : record.leaves) choose_layout(leaf, values, several);
  return Schema(std::move(record));
}

void check_declarations(const Schema& stored, std::span<const Field> declared) {
  for (const Field& field : declared) {
    const auto earlier = std::ranges::find(stored.declared, field.name, &Field::name);
    if (earlier != stored.declared.end()) check_same(*earlier, field);
    const auto is_declared = [&](const Leaf& leaf) { return declares(field, leaf.name()); };
    if (stored.complete() && std::ranges::none_of(stored.leaves, is_declared)) {
      fail<SchemaError>("the store has no field {}; it has {}", quote(field.name), stored.list_names());
    }
  }
  if (declared.empty()) return;
  for (const Leaf& leaf : stored.leaves) {
    Field wanted = declared_leaf(declared, leaf.name()).field;
    if (wanted.role == conventional_role(root_of(leaf.name()))) wanted.role = Role::none;
    check_same(leaf.field, wanted);
  }
}

bool declares_dtype(std::span<const Field> declared, std::string_view name) {
  return declared_leaf(declared, name).field.dtype.has_value();
}

std::vector<Field> all_declarations(const Schema& stored, std::span<const Field> more) {
  std::vector<Field> all(stored.declared.begin(), stored.declared.end());
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

}  // namespace replaydb
