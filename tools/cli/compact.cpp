#include "commands.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

void run_compact(const Arguments& args) {
  const CompactResult result = compact(args.store, ProgressBar("Compacting").callback());
  if (args.json)
    return print_json({{"bytes_before", result.bytes_before}, {"bytes_after", result.bytes_after}});
  print_line(fmt::format("Compacted from {} to {}.", format_size(result.bytes_before),
                         format_size(result.bytes_after)));
}

}  // namespace

void add_compact(CLI::App& app) {
  add_command(
      app,
      {"compact", "Give freed space back to the file system; safe to kill", "replaydb compact runs/pong"},
      run_compact);
}

}  // namespace replaydb::cli
