#include <algorithm>

#include "commands.h"
#include "support/stores.h"

namespace replaydb::cli {
namespace {

struct CheckpointListArguments : Arguments {
  std::optional<std::string> name;
};

struct CheckpointArguments : DroppingArguments {
  std::optional<std::string> name;
};

struct CheckpointCreateArguments : CheckpointArguments {
  bool replace = false;
};

const CheckpointInfo* checkpoint_named(const Info& store, const std::string& name) {
  const auto found = std::ranges::find_if(
      store.checkpoints, [&](const CheckpointInfo& entry) { return entry.checkpoint.name == name; });
  return found == store.checkpoints.end() ? nullptr : &*found;
}

// Without a name, this returns the newest checkpoint.
const CheckpointInfo& require_checkpoint(const Info& store, const std::optional<std::string>& name) {
  if (!name && store.checkpoints.empty()) throw NotFoundError("the store has no checkpoint");
  if (!name) return store.checkpoints.back();
  if (const CheckpointInfo* found = checkpoint_named(store, *name)) return *found;
  throw NotFoundError(
      fmt::format("the store has no checkpoint '{}'; 'replaydb checkpoint list' names them", *name));
}

std::string describe_checkpoint(const Checkpoint& checkpoint) {
  return fmt::format("checkpoint '{}' ({}{})", checkpoint.name, counted(checkpoint.steps, "step"),
                     checkpoint.has_state ? " and a saved state" : "");
}

void run_checkpoint_list(const CheckpointListArguments& args) {
  const Info store = info(args.store);
  const std::vector<CheckpointInfo> checkpoints =
      args.name ? std::vector{require_checkpoint(store, args.name)} : store.checkpoints;
  if (args.json) {
    Json list = Json::array();
    for (const CheckpointInfo& checkpoint : checkpoints) list.push_back(checkpoint_json(checkpoint));
    return print_json({{"checkpoints", list}});
  }
  if (checkpoints.empty()) return print_notice("the store has no checkpoint");
  print_raw(checkpoint_table(checkpoints));
}

void run_checkpoint_create(const CheckpointCreateArguments& args) {
  const Info described = info(args.store);
  const CheckpointInfo* replaced = checkpoint_named(described, *args.name);
  if (replaced != nullptr) {
    // The store would refuse too, but only after the user has confirmed, and not in a dry run.
    if (!args.replace && described.stats.steps == 0 && replaced->checkpoint.steps > 0) {
      throw ExistsError(
          fmt::format("the store is empty, but {} is not; choose another name, or pass --replace",
                      describe_checkpoint(replaced->checkpoint)));
    }
    refuse_live_writer(args, described);
    go_ahead(args, described, "replace " + describe_checkpoint(replaced->checkpoint));
  }
  Checkpoint made{.name = *args.name, .steps = described.stats.steps};
  if (!args.dry_run) {
    Options options = small_handle(described, Mode::append);
    options.shared = !described.writers.empty();  // writers that share the store let one more in
    const Store store = Store::open(args.store, options);
    made = store.checkpoint(args.name, {}, args.replace);
    store.close();
  }
  if (args.json) {
    return print_json({{"dry_run", args.dry_run},
                       {"name", made.name},
                       {"steps", made.steps},
                       {"replaced", replaced != nullptr}});
  }
  print_line(fmt::format("{} {}{}.", args.dry_run ? "Would create" : "Created", describe_checkpoint(made),
                         replaced != nullptr ? " in place of the old one" : ""));
}

void run_checkpoint_restore(const CheckpointArguments& args) {
  const Info described = info(args.store);
  const Checkpoint& checkpoint = require_checkpoint(described, args.name).checkpoint;
  refuse_live_writer(args, described);
  const std::string change = fmt::format("the {} with {}", counted(described.stats.steps, "live step"),
                                         describe_checkpoint(checkpoint));
  if (go_ahead(args, described, "replace " + change)) {
    const Store store = Store::open(args.store, small_handle(described, Mode::append));
    store.restore(checkpoint.name);
    store.close();
  }
  if (args.json) {
    return print_json({{"dry_run", args.dry_run},
                       {"name", checkpoint.name},
                       {"steps", checkpoint.steps},
                       {"steps_before", described.stats.steps}});
  }
  print_line(fmt::format("{} {}.", args.dry_run ? "Would replace" : "Replaced", change));
}

void run_checkpoint_drop(const CheckpointArguments& args) {
  const Info described = info(args.store);
  const Checkpoint& checkpoint = require_checkpoint(described, args.name).checkpoint;
  refuse_live_writer(args, described);
  if (go_ahead(args, described, "drop " + describe_checkpoint(checkpoint))) {
    const Store store = Store::open(args.store, small_handle(described, Mode::append));
    store.drop_checkpoint(checkpoint.name);
    store.close();
  }
  if (args.json)
    return print_json({{"dry_run", args.dry_run}, {"name", checkpoint.name}, {"steps", checkpoint.steps}});
  print_line(fmt::format("{} {}.", args.dry_run ? "Would drop" : "Dropped", describe_checkpoint(checkpoint)));
}

template <class Args>
CLI::Option* add_checkpoint_action(CLI::App& group, const Usage& usage, void (*run)(const Args&),
                                   const char* help) {
  auto [command, args] = add_command(group, usage, run);
  return add_value(command, "NAME", "", args.name, parse_text, help);
}

}  // namespace

void add_checkpoint(CLI::App& app) {
  CLI::App& group = *app.add_subcommand("checkpoint", "List, create, restore or drop checkpoints");
  group.require_subcommand(1);
  group.footer("Example:\n  replaydb checkpoint list runs/pong");
  add_checkpoint_action(
      group, {"list", "What each checkpoint holds, oldest first", "replaydb checkpoint list runs/pong"},
      run_checkpoint_list, "Only this checkpoint");
  auto [create, args] = add_command(
      group, {"create", "Keep the live steps under a name", "replaydb checkpoint create runs/pong phase-2"},
      run_checkpoint_create);
  add_value(create, "NAME", "", args.name, parse_text, "A checkpoint of this name is replaced")->required();
  create.add_flag("--replace", args.replace, "Let an empty store replace a checkpoint that has steps");
  add_checkpoint_action(group,
                        {"restore", "Return to a checkpoint, dropping later steps",
                         "replaydb checkpoint restore runs/pong phase-1 --yes"},
                        run_checkpoint_restore, "By default, the newest");
  add_checkpoint_action(
      group,
      {"drop", "Release a checkpoint; live steps stay", "replaydb checkpoint drop runs/pong phase-1 --yes"},
      run_checkpoint_drop, "The checkpoint")
      ->required();
}

}  // namespace replaydb::cli
