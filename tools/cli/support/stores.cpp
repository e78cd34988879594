#include "support/stores.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "support/terminal.h"

namespace replaydb::cli {
namespace {

// A dot within one part of a name may be typed without its backslash.
bool covers(const std::string& name, const FieldInfo& field) {
  std::vector<std::string> parts;
  for (const std::string& part : split_name(field.field.name)) {
    parts.push_back(part);
    if (name == join_name(parts) || name == fmt::format("{}", fmt::join(parts, "."))) return true;
  }
  return false;
}

std::vector<uint64_t> contents_of(const Info& store) {
  std::vector<uint64_t> counts{store.stats.added, store.stats.steps};
  for (const CheckpointInfo& entry : store.checkpoints) counts.push_back(entry.checkpoint.serial);
  return counts;
}

Json shape_json(const Shape& shape) {
  Json axes = Json::array();
  for (const int64_t axis : shape) axes.push_back(axis == kVariable ? Json() : Json(axis));
  return axes;
}

}  // namespace

uint64_t step_bytes(const FieldInfo& field) {
  uint64_t bytes = dtype_size(*field.field.dtype);
  for (const int64_t axis : field.sampled_shape) bytes *= axis == kVariable ? 1 : axis;
  return bytes;
}

uint64_t step_bytes(const Info& info) {
  uint64_t fixed = 0;
  for (const FieldInfo& field : info.fields) fixed += step_bytes(field);
  return std::max(fixed, info.stats.raw_bytes / std::max<uint64_t>(info.stats.steps, 1));
}

bool is_variable(const FieldInfo& field) {
  return !field.sampled_shape.empty() && field.sampled_shape.front() == kVariable;
}

Options small_handle(const Info& info, Mode mode) {
  return {.memory = 12 * kMiB + 8 * step_bytes(info), .mode = mode};
}

Store open_to_read(const std::string& path, const Info& info, const std::optional<std::string>& checkpoint) {
  Options options = small_handle(info, Mode::read);
  options.checkpoint = checkpoint;
  return Store::open(path, options);
}

std::vector<FieldInfo> select_fields(const Info& info, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::any_of(info.fields, [&](const FieldInfo& field) { return covers(name, field); }))
      continue;
    throw std::invalid_argument(fmt::format("the store has no field '{}'; 'replaydb info' lists them", name));
  }
  std::vector<FieldInfo> selected;
  for (const FieldInfo& field : info.fields) {
    const auto covers_field = [&](const std::string& name) { return covers(name, field); };
    if (names.empty() || std::ranges::any_of(names, covers_field)) selected.push_back(field);
  }
  return selected;
}

FieldNames names_of(const std::vector<FieldInfo>& fields) {
  std::vector<std::string> names;
  names.reserve(fields.size());
  for (const FieldInfo& field : fields) names.push_back(field.field.name);
  return names;
}

Json field_json(const FieldInfo& field) {
  const Field& declared = field.field;
  return {{"name", declared.name},
          {"dtype", dtype_name(*declared.dtype)},
          {"shape", shape_json(field.sampled_shape)},
          {"added_shape", shape_json(*declared.shape)},
          {"stored_dtype", dtype_name(declared.store_as.value_or(*declared.dtype))},
          {"codecs", field.codecs},
          {"jpeg", declared.jpeg ? Json(*declared.jpeg) : Json()},
          {"video", declared.video ? Json(*declared.video) : Json()},
          {"next_of", json_or_null(declared.next_of)},
          {"optional", declared.optional},
          {"role", declared.role == Role::none ? Json() : Json(role_name(declared.role))},
          {"inexact", declared.inexact},
          {"raw_bytes", field.raw_bytes},
          {"stored_bytes", field.stored_bytes}};
}

Json checkpoint_json(const CheckpointInfo& checkpoint) {
  const Checkpoint& saved = checkpoint.checkpoint;
  return {{"name", saved.name},
          {"steps", saved.steps},
          {"time", saved.time},
          {"state_bytes", saved.has_state ? Json(saved.state_bytes) : Json()},
          {"stored_bytes", checkpoint.stored_bytes},
          {"extra_bytes", checkpoint.extra_bytes}};
}

std::string checkpoint_table(const std::vector<CheckpointInfo>& checkpoints) {
  Table table("llrrrr");
  table.add({"checkpoint", "made", "steps", "stored", "beyond live", "state"});
  for (const auto& [saved, stored_bytes, extra_bytes] : checkpoints) {
    table.add({saved.name, format_time(saved.time), format_count(saved.steps), format_size(stored_bytes),
               format_size(extra_bytes), saved.has_state ? format_size(saved.state_bytes) : "-"});
  }
  return table.text();
}

void refuse_live_writer(const DroppingArguments& args, const Info& info) {
  if (info.writers.empty()) return;
  const std::string message = fmt::format("'{}' is being written by process {}; stop it first", args.store,
                                          fmt::join(info.writers, ", "));
  if (!args.dry_run) throw BusyError(message);
  print_notice(message);
}

bool go_ahead(const DroppingArguments& args, const Info& described, const std::string& action) {
  if (args.dry_run || args.yes) return !args.dry_run;
  confirm(action);
  if (contents_of(info(args.store)) == contents_of(described)) return true;
  throw BusyError(
      fmt::format("'{}' changed before the answer came, and was left alone; try again", args.store));
}

void refuse_output_in_store(const std::string& output, const std::string& store) {
  const auto inner = std::filesystem::weakly_canonical(std::filesystem::absolute(output));
  const auto outer = std::filesystem::canonical(store);
  if (std::ranges::mismatch(outer, inner).in1 != outer.end()) return;
  throw std::invalid_argument(fmt::format("'{}' is inside the store; write it somewhere else", output));
}

}  // namespace replaydb::cli
