#include "commands.h"
#include "support/stores.h"

namespace replaydb::cli {
namespace {

struct ClearArguments : DroppingArguments {
  bool checkpoints = false;
};

void run_clear(const ClearArguments& args) {
  const Info described = info(args.store);
  refuse_live_writer(args, described);
  const size_t dropped = args.checkpoints ? described.checkpoints.size() : 0;
  const size_t kept = described.checkpoints.size() - dropped;
  std::string loss = counted(described.stats.steps, "step");
  if (dropped > 0) loss += " and " + counted(dropped, "checkpoint");
  if (kept > 0) loss += ", keeping " + counted(kept, "checkpoint");

  if (go_ahead(args, described, "drop " + loss)) {
    const Store store = Store::open(args.store, small_handle(described, Mode::append));
    store.clear(args.checkpoints);
    store.close();
  }
  if (args.json) {
    return print_json({{"dry_run", args.dry_run},
                       {"steps_dropped", described.stats.steps},
                       {"checkpoints_dropped", dropped}});
  }
  print_line(fmt::format("{} {}.", args.dry_run ? "Would drop" : "Dropped", loss));
}

}  // namespace

void add_clear(CLI::App& app) {
  auto [command, args] = add_command(
      app, {"clear", "Empty the live store; checkpoints stay", "replaydb clear runs/pong --yes"}, run_clear);
  command.add_flag("--checkpoints", args.checkpoints, "Drop all checkpoints too");
}

}  // namespace replaydb::cli
