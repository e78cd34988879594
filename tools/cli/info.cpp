#include <fmt/ranges.h>

#include "commands.h"
#include "schema/metadata.h"
#include "support/stores.h"

namespace replaydb::cli {
namespace {

struct InfoArguments : Arguments {
  bool stats = false;
};

constexpr std::array kFigures = {std::pair("mean", &FieldStats::mean), std::pair("std", &FieldStats::std),
                                 std::pair("min", &FieldStats::min), std::pair("max", &FieldStats::max)};

Json nested_json(std::span<const double>& values, std::span<const int64_t> shape) {
  if (shape.empty()) return json_real(std::exchange(values, values.subspan(1)).front());
  Json list = Json::array();
  for (int64_t i = 0; i < shape.front(); ++i) list.push_back(nested_json(values, shape.subspan(1)));
  return list;
}

Json stats_json(const std::vector<FieldStats>& fields) {
  Json all = Json::object();
  for (const FieldStats& field : fields) {
    all[field.name]["count"] = field.count;
    for (const auto& [name, member] : kFigures) {
      std::span<const double> values = (field.*member).as<double>();
      all[field.name][name] = nested_json(values, (field.*member).shape);
    }
  }
  return all;
}

std::string stats_table(const std::vector<FieldStats>& fields) {
  constexpr size_t kMaxElements = 32;
  Table table("lrrrrr");
  table.add({"field", "steps", "mean", "std", "min", "max"});
  for (const FieldStats& field : fields) {
    const size_t elements = field.mean.size();
    for (size_t i = 0; i < std::min(elements, kMaxElements); ++i) {
      std::vector row = {field.mean.shape.empty() ? field.name : fmt::format("{}[{}]", field.name, i),
                         format_count(field.count)};
      for (const auto& [name, member] : kFigures) row.push_back(format_real((field.*member).number(i)));
      table.add(std::move(row));
    }
    if (elements > kMaxElements)
      table.add({fmt::format("{}: {} more with --json", field.name, format_count(elements - kMaxElements))});
  }
  return table.text();
}

Json info_json(const std::string& path, const Info& store) {
  Json fields = Json::array();
  for (const FieldInfo& field : store.fields) fields.push_back(field_json(field));
  Json checkpoints = Json::array();
  for (const CheckpointInfo& checkpoint : store.checkpoints)
    checkpoints.push_back(checkpoint_json(checkpoint));
  return {{"path", path},
          {"format", store.format},
          {"steps", store.stats.steps},
          {"capacity", json_or_null(store.capacity)},
          {"max_disk", json_or_null(store.max_disk)},
          {"added", store.stats.added},
          {"episodes", store.stats.episodes},
          {"raw_bytes", store.stats.raw_bytes},
          {"stored_bytes", store.stats.live_bytes},
          {"disk_bytes", store.stats.disk_bytes},
          {"priority_alpha", json_or_null(store.priority_alpha)},
          {"priority_eps", json_or_null(store.priority_eps)},
          {"writers", store.writers},
          {"fields", fields},
          {"checkpoints", checkpoints}};
}

std::string overview_table(const std::string& path, const Info& store) {
  const Stats& stats = store.stats;
  std::string steps = format_count(stats.steps);
  if (store.capacity) steps += " of " + format_count(*store.capacity);
  std::string stored = format_size(stats.live_bytes);
  if (store.max_disk) stored += " of " + format_size(*store.max_disk);

  Table table("ll");
  table.add({"store", path});
  table.add({"steps", fmt::format("{} ({} added in all)", steps, format_count(stats.added))});
  table.add({"episodes", format_count(stats.episodes)});
  table.add({"stored", fmt::format("{} ({} raw)", stored, format_size(stats.raw_bytes))});
  table.add({"on disk", format_size(stats.disk_bytes)});
  if (store.priority_alpha) {
    table.add({"priorities",
               fmt::format("alpha {}, eps {}", *store.priority_alpha, store.priority_eps.value_or(0))});
  }
  table.add({"writing",
             store.writers.empty() ? "nobody" : fmt::format("process {}", fmt::join(store.writers, ", "))});
  if (store.metadata != kNoMetadata) table.add({"metadata", shortened(store.metadata.value_or("damaged"))});
  return table.text();
}

std::string field_notes(const FieldInfo& field) {
  const Field& declared = field.field;
  std::vector<std::string> notes;
  if (declared.role != Role::none)
    notes.emplace_back(declared.role == Role::end ? "end flag" : role_name(declared.role));
  if (declared.inexact) notes.emplace_back("inexact");
  if (declared.optional) notes.emplace_back("optional");
  if (declared.store_as) notes.push_back(fmt::format("stored as {}", dtype_name(*declared.store_as)));
  if (declared.next_of) notes.push_back("next of " + *declared.next_of);
  if (const auto quality = declared.video ? declared.video : declared.jpeg)
    notes.push_back(fmt::format("quality {}", *quality));
  if (declared.shape != field.sampled_shape) notes.push_back("added as " + format_shape(*declared.shape));
  return fmt::format("{}", fmt::join(notes, ", "));
}

std::string field_table(const std::vector<FieldInfo>& fields) {
  Table table("lllrrrll");
  table.add({"field", "dtype", "shape", "raw", "stored", "ratio", "codec"});
  for (const FieldInfo& field : fields) {
    table.add({field.field.name, std::string(dtype_name(*field.field.dtype)),
               format_shape(field.sampled_shape), format_size(field.raw_bytes),
               format_size(field.stored_bytes), format_ratio(field.raw_bytes, field.stored_bytes),
               field.codecs.empty() ? "-" : fmt::format("{}", fmt::join(field.codecs, "+")),
               field_notes(field)});
  }
  return table.text();
}

void run_info(const InfoArguments& args) {
  const Info store = info(args.store);
  const std::string path = std::filesystem::canonical(args.store);
  const auto stats = args.stats ? open_to_read(args.store, store).field_stats() : std::vector<FieldStats>();
  if (args.json) {
    Json described = info_json(path, store);
    if (args.stats) described["stats"] = stats_json(stats);
    // Parsing the metadata would round its long integers.
    print_json_start(described);
    print_raw(",\"metadata\":" + ascii_json(store.metadata.value_or("null")) + "}\n");
  } else {
    print_raw(overview_table(path, store));
    if (!store.fields.empty()) print_raw("\n" + field_table(store.fields));
    if (!stats.empty()) print_raw("\n" + stats_table(stats));
    if (!store.checkpoints.empty()) print_raw("\n" + checkpoint_table(store.checkpoints));
  }
  if (!store.metadata) {
    throw CorruptError(
        "the store's metadata is damaged; run `replaydb verify --repair` on the store, or replace the "
        "metadata with `set_metadata`");
  }
}

}  // namespace

void add_info(CLI::App& app) {
  auto [command, args] = add_command(
      app, {"info", "Fields, steps, space, checkpoints and who is writing", "replaydb info runs/pong"},
      run_info);
  command.add_flag("--stats", args.stats, "Read all steps for each field's mean, deviation, least and most");
}

}  // namespace replaydb::cli
