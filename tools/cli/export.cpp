#include <algorithm>
#include <set>

#include "commands.h"
#include "support/episode_numbers.h"
#include "support/npy.h"
#include "support/selection.h"
#include "support/step_walk.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kExportRunBytes = 4 * kMiB;
constexpr size_t kFileNameBytes = 200;

struct ExportArguments : Arguments {
  std::string output;
  std::optional<std::string> checkpoint;
  std::vector<std::string> fields;
  bool by_episode = false;
  EpisodeChoice choice;
};

// The export's folder, which starts empty and is emptied again unless the export succeeds.
class OutputFolder {
 public:
  explicit OutputFolder(fs::path path) : path_(std::move(path)) {
    if (fs::exists(path_) && !(fs::is_directory(path_) && fs::is_empty(path_))) {
      throw ExistsError(fmt::format("'{}' is in the way; export into a new or empty folder", path_.string()));
    }
    created_ = fs::create_directories(path_);
  }
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;

  ~OutputFolder() {
    std::error_code ignored;
    for (const fs::path& file : unfinished_) {
      fs::remove(file, ignored);
      if (file.parent_path() != path_) fs::remove(file.parent_path(), ignored);
    }
    if (created_ && !unfinished_.empty()) fs::remove(path_, ignored);
  }

  fs::path file(const std::string& name) { return unfinished_.emplace_back(path_ / name); }
  void keep() { unfinished_.clear(); }

 private:
  fs::path path_;
  bool created_ = false;
  std::vector<fs::path> unfinished_;
};

// Names that were cut short, or differ only in case, get a number.
std::string unique_file_name(const std::string& field, std::set<std::string>& taken) {
  std::string stem = file_name_text(field, kFileNameBytes);
  if (stem.empty() || !taken.insert(CLI::detail::to_lower(stem)).second) {
    stem += "~" + std::to_string(taken.size());
    taken.insert(CLI::detail::to_lower(stem));
  }
  return stem + ".npy";
}

// A variable-length field is written with its steps joined along the first axis, without padding.
class FieldFiles {
 public:
  FieldFiles(const FieldInfo& field, const std::string& file, OutputFolder& folder, size_t buffer_bytes)
      : name_(field.field.name), file_(file) {
    const Shape row_shape(field.sampled_shape.begin() + (is_variable(field) ? 1 : 0),
                          field.sampled_shape.end());
    if (field.field.dtype == DType::text) {
      texts_.emplace(folder.file(file), folder.file(file + ".part"), buffer_bytes);
    } else {
      values_.emplace(folder.file(file), *field.field.dtype, row_shape, buffer_bytes);
    }
    if (is_variable(field))
      lengths_.emplace(folder.file("lengths/" + file), DType::int64, Shape{}, buffer_bytes);
    if (field.field.optional)
      present_.emplace(folder.file("present/" + file), DType::boolean, Shape{}, buffer_bytes);
  }

  [[nodiscard]] const std::string& name() const { return name_; }

  // A column that has lengths must hold only one step.
  void append(const Column& column) {
    const int64_t steps = column.values.shape.front();
    for (int64_t step = 0; texts_ && step < steps; ++step) texts_->append(column.text(step));
    if (values_)
      values_->append(column.values.data.get(), lengths_ ? column.lengths.as<int64_t>().front() : steps);
    if (lengths_) lengths_->append(column.lengths.data.get(), steps);
    if (present_) present_->append(column.present.data.get(), steps);
  }

  Json finish() {
    texts_ ? texts_->finish() : values_->finish();
    if (lengths_) lengths_->finish();
    if (present_) present_->finish();
    return {{"name", name_},
            {"file", file_},
            {"lengths", lengths_ ? Json("lengths/" + file_) : Json()},
            {"present", present_ ? Json("present/" + file_) : Json()}};
  }

 private:
  std::string name_;
  std::string file_;
  std::optional<NpyWriter> values_;
  std::optional<TextNpyWriter> texts_;
  std::optional<NpyWriter> lengths_;
  std::optional<NpyWriter> present_;
};

// Padding makes every step of a batch as large as the largest, so steps of variable size are read singly.
uint64_t steps_per_read(const std::vector<FieldInfo>& fields) {
  if (std::ranges::any_of(fields, is_variable)) return 1;
  uint64_t bytes = sizeof(int64_t);
  for (const FieldInfo& field : fields) bytes += field.field.dtype == DType::text ? 16384 : step_bytes(field);
  return std::max<uint64_t>(kExportRunBytes / bytes, 1);
}

Json export_steps(const Store& store, const std::vector<FieldInfo>& fields, const ExportArguments& args) {
  const auto view =
      args.choice.empty()
          ? std::nullopt
          : std::optional(store.view({.episodes = choose_episodes(store, args.choice, walk_episodes)}));
  if (view && view->size() == 0)
    throw NotFoundError("no episode meets --where, so there is nothing to export");
  OutputFolder folder(args.output);
  const size_t buffer_bytes = kMiB / (fields.size() + 3);
  NpyWriter ids(folder.file("steps/id.npy"), DType::int64, {}, buffer_bytes);
  NpyWriter is_first(folder.file("steps/is_first.npy"), DType::boolean, {}, buffer_bytes);
  NpyWriter episodes(folder.file("steps/episode.npy"), DType::int64, {}, buffer_bytes);
  EpisodeNumbers numbers(store, view);
  std::vector<FieldFiles> files;
  files.reserve(fields.size());
  std::set<std::string> taken;
  for (const FieldInfo& field : fields) {
    files.emplace_back(field, unique_file_name(field.field.name, taken), folder, buffer_bytes);
  }

  ProgressBar bar("Exporting");
  const uint64_t total = view ? view->size() : store.size();
  uint64_t steps = 0;
  const auto write_batch = [&](const Batch& batch) {
    const int64_t count = batch.ids.shape.front();
    ids.append(batch.ids.data.get(), count);
    is_first.append(batch.is_first.data.get(), count);
    for (const int64_t id : batch.ids.as<int64_t>()) {
      const int64_t number = numbers.of_next_step(id);
      episodes.append(reinterpret_cast<const std::byte*>(&number), 1);
    }
    for (FieldFiles& file : files) file.append(*std::ranges::find(batch.columns, file.name(), &Column::name));
    bar.update(steps += count, total);
  };
  const Walk walk{names_of(fields), steps_per_read(fields), write_batch, view};
  args.by_episode ? walk_by_episode(store, walk) : walk_in_arrival_order(store, walk);

  ids.finish();
  is_first.finish();
  episodes.finish();
  Json listed = Json::array();
  for (FieldFiles& file : files) listed.push_back(file.finish());
  Json index = {
      {"steps", steps}, {"steps_missed", total - steps}, {"by_episode", args.by_episode}, {"fields", listed}};
  write_file(folder.file("export.json"), json_text(index) + "\n");
  folder.keep();
  return index;
}

void refuse_parquet(const ExportArguments& args) {
  if (!CLI::detail::to_lower(args.output).ends_with(".parquet")) return;
  throw std::invalid_argument(fmt::format(
      "this command writes a folder of .npy files; for Parquet, run: replaydb-convert export {} {}",
      shell_word(args.store), shell_word(args.output)));
}

void run_export(const ExportArguments& args) {
  refuse_parquet(args);
  const Info described = info(args.store, args.checkpoint);
  refuse_output_in_store(args.output, args.store);
  const std::vector<FieldInfo> fields = select_fields(described, args.fields);
  Options options = small_handle(described, Mode::read);
  options.checkpoint = args.checkpoint;
  options.snapshot = true;
  Json index = export_steps(Store::open(args.store, options), fields, args);
  index["output"] = args.output;
  if (args.json) return print_json(index);
  print_line(fmt::format("Wrote {} of {} to {}.", counted(index["steps"], "step"),
                         counted(fields.size(), "field"), args.output));
}

}  // namespace

void add_export(CLI::App& app) {
  auto [command, args] = add_command(
      app, {"export", "Write the steps as a folder of .npy files", "replaydb export runs/pong -o pong-npy"},
      run_export);
  add_value(command, "-o,--output", "DIR", args.output, parse_text, "A new or empty folder")->required();
  add_names(command, "--field", args.fields, "Only this field; may be repeated");
  command.add_flag("--by-episode", args.by_episode, "Episode after episode, not in order of arrival");
  auto* episode = add_episode_option(
      command, args.choice, "Only this episode, by its number in 'replaydb episodes'; may be repeated");
  add_where_option(command, args.choice, "Only episodes with a step that meets, say, 'success==true'")
      ->excludes(episode);
  add_checkpoint_option(command, args.checkpoint, "Read this checkpoint");
}

}  // namespace replaydb::cli
