#include <fmt/ranges.h>

#include <charconv>

#include "commands.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

struct MergeArguments {
  std::vector<std::filesystem::path> stores;
  std::string output;
  std::optional<uint64_t> capacity;
  Field losses;
  std::vector<std::string> fields;
  bool json = false;
};

// Returns zero unless the text is a whole number from 1 to `most`.
int number_up_to(int most, std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() && number >= 1 && number <= most ? number
                                                                                                   : 0;
}

int parse_quality(std::string_view text) {
  if (const int quality = number_up_to(100, text)) return quality;
  throw std::invalid_argument(fmt::format("expected a quality from 1 to 100, got '{}'", text));
}

std::array<int64_t, 2> parse_sides(std::string_view text) {
  constexpr int kLongestSide = 16384;
  const size_t cross = std::min(text.find_first_of("xX"), text.size());
  const int height = number_up_to(kLongestSide, text.substr(0, cross));
  const int width = number_up_to(kLongestSide, text.substr(std::min(cross + 1, text.size())));
  if (height > 0 && width > 0) return {height, width};
  throw std::invalid_argument(fmt::format(
      "expected a height and a width of up to {}, such as 240x320, got '{}'", kLongestSide, text));
}

std::string options_of(const Field& field) {
  std::vector<std::string> options;
  if (field.resize) options.push_back(fmt::format("--resize {}", fmt::join(*field.resize, "x")));
  if (field.video) options.push_back(fmt::format("--video {}", *field.video));
  if (field.jpeg) options.push_back(fmt::format("--jpeg {}", *field.jpeg));
  return fmt::format("{}", fmt::join(options, " "));
}

bool has_options(const Field& field) { return !options_of(field).empty(); }

std::vector<Field> declarations(const MergeArguments& args) {
  const std::string options = options_of(args.losses);
  if (options.empty() && args.fields.empty()) return {};
  if (options.empty()) throw std::invalid_argument("--field needs --video, --jpeg or --resize");
  std::vector<Field> declared =
      args.fields.empty() ? declare_cameras(args.stores, args.losses) : std::vector<Field>();
  for (const std::string& name : args.fields) declared.emplace_back(args.losses).name = name;
  if (declared.empty())
    throw SchemaError("no field seems to hold a camera's pictures; name one with --field");
  if (std::ranges::none_of(declared, has_options)) {
    throw SchemaError(
        fmt::format("{} takes only pictures of 8 bits, but {} holds depth or finer values; leave it out",
                    options, declared[0].name));
  }
  return declared;
}

void run_merge(const MergeArguments& args) {
  const std::vector<Field> declared = declarations(args);
  const MergeResult merged = replaydb::merge(
      args.stores, args.output,
      {.capacity = args.capacity, .progress = ProgressBar("Merging").callback(), .fields = declared});
  std::vector<std::string> names;
  for (const Field& field : declared) {
    if (has_options(field)) names.push_back(field.name);
  }
  if (args.json)
    return print_json({{"destination", args.output},
                       {"steps", merged.steps},
                       {"declared", names},
                       {"metadata_left_out", merged.metadata_left_out}});
  print_line(fmt::format("{} now holds {} from {}.", args.output, counted(merged.steps, "step"),
                         counted(args.stores.size(), "store")));
  for (const Field& field : declared) {
    print_line(
        has_options(field)
            ? fmt::format("{} has {}.", field.name, options_of(field))
            : fmt::format("{} stays as it was, since it holds depth or more than 8 bits.", field.name));
  }
  if (merged.metadata_left_out.empty()) return;
  print_line("Left out the metadata that they do not agree on: " +
             shortened(fmt::format("{}", fmt::join(merged.metadata_left_out, ", "))));
}

}  // namespace

void add_merge(CLI::App& app) {
  auto args = std::make_shared<MergeArguments>();
  CLI::App& command =
      add_bare_command(app,
                       {"merge", "Join the live steps of stores in a new one, or make a smaller copy",
                        "replaydb merge runs/pong runs/demos -o runs/all"},
                       args->json);
  add_parsed(command, "STORE", "", "The stores, in order",
             [&stores = args->stores](const std::string& path) { stores.emplace_back(path); })
      ->required()
      ->expected(1, -1)
      ->allow_extra_args();
  add_value(command, "-o,--output", "DIR", args->output, parse_text, "The new store")->required();
  add_value(command, "--capacity", "N", args->capacity, parse_capacity, "The most steps to keep (unlimited)");
  CLI::Option* video = add_value(command, "--video", "Q", args->losses.video, parse_quality,
                                 "Store cameras as video of this quality, 1 to 100");
  add_value(command, "--jpeg", "Q", args->losses.jpeg, parse_quality, "Store them as JPEG instead")
      ->excludes(video);
  add_value(command, "--resize", "HxW", args->losses.resize, parse_sides,
            "Scale cameras to this height and width");
  add_names(command, "--field", args->fields,
            "Apply those to this field, not to all cameras; may be repeated");
  command.callback([args] { run_merge(*args); });
}

}  // namespace replaydb::cli
