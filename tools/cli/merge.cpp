#include <fmt/ranges.h>

#include "commands.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

struct MergeArguments {
  std::vector<std::filesystem::path> stores;
  std::string output;
  std::optional<uint64_t> capacity;
  bool json = false;
};

void run_merge(const MergeArguments& args) {
  const MergeResult merged = replaydb::merge(
      args.stores, args.output, {.capacity = args.capacity, .progress = ProgressBar("Merging").callback()});
  if (args.json)
    return print_json({{"destination", args.output},
                       {"steps", merged.steps},
                       {"metadata_left_out", merged.metadata_left_out}});
  print_line(fmt::format("{} now holds {} from {}.", args.output, counted(merged.steps, "step"),
                         counted(args.stores.size(), "store")));
  if (merged.metadata_left_out.empty()) return;
  print_line("Left out the metadata that they do not agree on: " +
             shortened(fmt::format("{}", fmt::join(merged.metadata_left_out, ", "))));
}

}  // namespace

void add_merge(CLI::App& app) {
  auto args = std::make_shared<MergeArguments>();
  CLI::App& command = add_bare_command(app,
                                       {"merge", "Join the live steps of several stores in a new one",
                                        "replaydb merge runs/pong runs/demos -o runs/all"},
                                       args->json);
  add_parsed(command, "STORE", "", "The stores, in order",
             [&stores = args->stores](const std::string& path) { stores.emplace_back(path); })
      ->required()
      ->expected(1, -1)
      ->allow_extra_args();
  add_value(command, "-o,--output", "DIR", args->output, parse_text, "The new store")->required();
  add_value(command, "--capacity", "N", args->capacity, parse_capacity, "The most steps to keep (unlimited)");
  command.callback([args] { run_merge(*args); });
}

}  // namespace replaydb::cli
