#include <algorithm>
#include <array>
#include <sstream>

#include "commands.h"
#include "support/contact_sheet.h"
#include "support/selection.h"
#include "support/values.h"

namespace replaydb::cli {
namespace {

constexpr size_t kValuesShown = 64;
constexpr uint64_t kMaxFrames = 1024;

struct ShowArguments : Arguments {
  std::optional<std::string> checkpoint;
  std::optional<int64_t> step;
  std::optional<int64_t> id;
  std::optional<std::string> episode;
  std::vector<std::string> fields;
  bool all = false;
  std::optional<std::string> png;
  uint64_t frames = 48;
};

struct Selection {
  int64_t id = 0;
  Episode episode;
  std::optional<uint64_t> number;  // known only if the episodes were counted
};

Selection select_step(const Store& store, const ShowArguments& args) {
  if (args.episode) {
    const Episode episode = find_named_episode(store, *args.episode, walk_episodes);
    const uint64_t offset = resolve_index(args.step.value_or(0), episode.length, "episode", "step");
    return {ids_at(store, episode, {offset}).front(), episode, episode.number};
  }
  if (args.id) return {*args.id, store.episode_of(*args.id), {}};
  if (store.size() == 0) throw NotFoundError("the store has no steps");
  const int64_t position = args.step.value_or(-1);
  resolve_index(position, store.size(), "store", "step");
  const int64_t id = store.at(std::span(&position, 1), kIdsOnly).ids.as<int64_t>().front();
  return {id, store.episode_of(id), {}};
}

std::string describe_episode(const Selection& selection) {
  const Episode& episode = selection.episode;
  const std::string name = selection.number ? fmt::format("episode {}", *selection.number)
                                            : fmt::format("the episode from id {}", episode.first_id);
  return fmt::format("{} (stream {}, {}, return {}, {})", name, episode.stream,
                     counted(episode.length, "step"), format_real(episode.total_reward),
                     ending_name(episode));
}

void refuse_other_format(const std::filesystem::path& file) {
  constexpr std::array kOthers = {".avi", ".bmp", ".gif", ".jpeg", ".jpg",  ".mkv",  ".mov",
                                  ".mp4", ".pdf", ".svg", ".tif",  ".tiff", ".webm", ".webp"};
  const std::string extension = CLI::detail::to_lower(file.extension().string());
  if (std::ranges::find(kOthers, extension) == kOthers.end()) return;
  throw std::invalid_argument(fmt::format(
      "--png writes a PNG, but the name ends with {}; end it with .png, or write an MP4 or a GIF with "
      "`replaydb-convert video STORE FILE --episode N`",
      extension));
}

void save_contact_sheet(const Store& store, const Selection& selection, const std::vector<FieldInfo>& fields,
                        const ShowArguments& args) {
  refuse_output_in_store(*args.png, args.store);
  refuse_other_format(*args.png);
  const std::optional<FieldInfo> field = find_picture_field(fields);
  if (!field) {
    throw std::invalid_argument(
        fmt::format("--png needs a field shaped like (H, W), (C, H, W) or (H, W, C); {}",
                    args.fields.empty() ? "the store has none" : "--field names none"));
  }
  const ContactSheet sheet = draw_contact_sheet(store, selection.episode, *field, args.frames);
  write_file(*args.png, encode_png(sheet.image));
  if (args.json) {
    return print_json({{"png", *args.png},
                       {"field", field->field.name},
                       {"width", sheet.image.width},
                       {"height", sheet.image.height},
                       {"steps", sheet.offsets},
                       {"episode", episode_json(selection.episode, selection.number)}});
  }
  print_line(fmt::format("Wrote {}: {} of '{}' in {}.", *args.png, counted(sheet.offsets.size(), "frame"),
                         field->field.name, describe_episode(selection)));
}

void print_step_json(const Batch& step, const Selection& selection, std::optional<double> priority) {
  print_json_start({{"id", selection.id},
                    {"is_first", step.is_first.as<bool>().front()},
                    {"priority", json_or_null(priority)},
                    {"episode", episode_json(selection.episode, selection.number)}});
  print_raw(R"(,"values":{)");
  for (const Column& column : step.columns) {
    print_raw((&column == step.columns.data() ? "" : ",") + json_text(column.name) + ":");
    if (is_present(column)) print_values(column, true);
    if (!is_present(column)) print_raw("null");
  }
  print_raw("}}\n");
}

void print_step(const Batch& step, const Selection& selection, std::optional<double> priority, bool all) {
  print_line(fmt::format("id {}, in {}", selection.id, describe_episode(selection)));
  if (priority) print_line("priority " + format_real(*priority));
  Table table("llll");
  for (const Column& column : step.columns) {
    table.add({column.name, std::string(dtype_name(column.values.dtype)), format_shape(shape_in_step(column)),
               "="});
  }
  // The values follow each line of the table as they are formatted.
  std::istringstream labels(table.text());
  print_raw("\n");
  for (const Column& column : step.columns) {
    std::string label;
    std::getline(labels, label);
    print_raw(label.substr(0, label.size() - 1));
    if (!is_present(column)) {
      print_raw("absent");
    } else if (all || column.values.size() <= kValuesShown || column.values.dtype == DType::text) {
      print_values(column, false);
    } else {
      print_raw(summarize_values(column));
    }
    print_raw("\n");
  }
}

void run_show(const ShowArguments& args) {
  const Info described = info(args.store, args.checkpoint);
  const std::vector<FieldInfo> fields = select_fields(described, args.fields);
  Options options = small_handle(described, Mode::read);
  options.checkpoint = args.checkpoint;
  if (!args.png) options.priority_alpha = described.priority_alpha;
  const Store store = Store::open(args.store, options);
  const Selection selection = select_step(store, args);
  if (args.png) return save_contact_sheet(store, selection, fields, args);

  const std::span ids(&selection.id, 1);
  const Batch step = store.get(ids, names_of(fields));
  std::optional<double> priority;
  if (options.priority_alpha) priority = store.priorities(ids).front();
  if (args.json) return print_step_json(step, selection, priority);
  print_step(step, selection, priority, args.all);
}

uint64_t parse_frame_count(std::string_view text) {
  const uint64_t count = parse_positive(text);
  if (count > kMaxFrames)
    throw std::invalid_argument(fmt::format("at most {} fit, got '{}'", kMaxFrames, text));
  return count;
}

}  // namespace

void add_show(CLI::App& app) {
  auto [command, args] = add_command(app,
                                     {"show", "Print a step's values, or draw an episode's frames",
                                      "replaydb show runs/pong --episode best --png best.png"},
                                     run_show);
  auto* step = add_value(command, "--step", "N", args.step, parse_index,
                         "By position in the store or episode; 0 is the oldest, -1 the newest");
  auto* episode = add_value(command, "--episode", "N", args.episode, parse_episode_name,
                            "Its number in 'replaydb episodes', -1 for the newest, best or worst");
  add_value(command, "--id", "ID", args.id, parse_index, "The step with this id")->excludes(step, episode);
  add_names(command, "--field", args.fields, "Only this field; may be repeated");
  command.add_flag("--all", args.all, "Print large arrays in full");
  auto* png =
      add_value(command, "--png", "FILE", args.png, parse_text, "Draw the episode as a contact sheet");
  add_value(command, "--frames", "N", args.frames, parse_frame_count, "At most this many, evenly spaced (48)")
      ->needs(png);
  add_checkpoint_option(command, args.checkpoint, "Read this checkpoint");
}

}  // namespace replaydb::cli
