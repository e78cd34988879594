#include "commands.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

struct CopyArguments : Arguments {
  bool yes = false;
  std::string destination;
  std::optional<std::string> checkpoint;
};

CopyResult copy_with_bar(const CopyArguments& args, bool overwrite) {
  ProgressBar bar("Copying");
  return replaydb::copy(args.store, args.destination,
                        {.checkpoint = args.checkpoint, .progress = bar.callback(), .overwrite = overwrite});
}

CopyResult copy_if_confirmed(const CopyArguments& args) {
  try {
    return copy_with_bar(args, args.yes);
  } catch (const OverwriteError&) {
    const Info theirs = info(args.destination);
    const Info ours = info(args.store, args.checkpoint);
    DroppingArguments replaced;
    replaced.store = args.destination;
    go_ahead(
        replaced, theirs,
        fmt::format("replace '{}', which is no earlier copy, and leave {} in place of its {} and {}{}",
                    args.destination, counted(ours.stats.steps, "step"), counted(theirs.stats.steps, "step"),
                    counted(theirs.checkpoints.size(), "checkpoint"),
                    ours.metadata == theirs.metadata ? "" : ", and replace its metadata"));
  }
  return copy_with_bar(args, true);
}

void run_copy(const CopyArguments& args) {
  const CopyResult result = copy_if_confirmed(args);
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
  command.add_flag("-y,--yes", args.yes, "Replace a later or changed copy without asking");
}

}  // namespace replaydb::cli
