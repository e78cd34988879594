#include "commands.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

struct CopyArguments : Arguments {
  std::string destination;
  std::optional<std::string> checkpoint;
};

void run_copy(const CopyArguments& args) {
  const CopyResult result =
      replaydb::copy(args.store, args.destination,
                     {.checkpoint = args.checkpoint, .progress = ProgressBar("Copying").callback()});
  if (args.json) {
    return print_json({{"destination", args.destination},
                       {"steps", result.steps},
                       {"bytes_copied", result.bytes_copied},
                       {"bytes_reused", result.bytes_reused}});
  }
  print_line(fmt::format("{} now holds {}: {} copied, {} already there.", args.destination,
                         counted(result.steps, "step"), format_size(result.bytes_copied),
                         format_size(result.bytes_reused)));
}

}  // namespace

void add_copy(CLI::App& app) {
  auto [command, args] =
      add_command(app,
                  {"copy", "Make a consistent copy, also of a live run; a repeat copies what is new",
                   "replaydb copy runs/pong backup/pong"},
                  run_copy);
  add_value(command, "DESTINATION", "", args.destination, parse_text, "New, empty, or an earlier copy")
      ->required();
  add_checkpoint_option(command, args.checkpoint, "Copy only this checkpoint, as the live steps too");
}

}  // namespace replaydb::cli
