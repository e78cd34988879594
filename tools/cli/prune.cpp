#include "commands.h"
#include "support/selection.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

struct PruneArguments : DroppingArguments {
  PruneOptions rules;
  EpisodeChoice choice;
};

PruneResult prune_with_bar(const std::string& path, PruneOptions rules, bool dry_run) {
  ProgressBar bar(dry_run ? "Counting" : "Pruning");
  rules.dry_run = dry_run;
  rules.progress = bar.callback();
  return prune(path, rules);
}

std::string pruned_steps(const PruneResult& result) {
  std::string steps = counted(result.steps_dropped, "step");
  if (result.episodes_dropped == 0) return steps;
  return fmt::format("{} ({})", steps, counted(result.episodes_dropped, "whole episode"));
}

PruneResult prune_if_confirmed(const PruneArguments& args) {
  const Info described = info(args.store);
  refuse_live_writer(args, described);
  PruneOptions rules = args.rules;
  if (!args.choice.empty())
    rules.episodes =
        ids_to_drop(choose_episodes(open_to_read(args.store, described), args.choice, walk_episodes));
  if (args.dry_run || args.yes) return prune_with_bar(args.store, rules, args.dry_run);
  const auto start = Clock::now();
  const PruneResult preview = prune_with_bar(args.store, rules, true);
  // A size limit may free the bytes of steps that were dropped earlier, without dropping any further step.
  if (preview.steps_dropped == 0 && !rules.max_size) return preview;
  if (preview.steps_dropped > 0) {
    go_ahead(args, described,
             fmt::format("drop {} and keep {}", pruned_steps(preview), format_count(preview.steps_kept)));
  }
  if (rules.older_than) *rules.older_than += seconds_since(start);  // a slow answer must not cost more steps
  return prune_with_bar(args.store, rules, false);
}

void run_prune(const PruneArguments& args) {
  const PruneOptions& rules = args.rules;
  if (!rules.keep_last && !rules.older_than && !rules.max_size && !rules.return_below &&
      !rules.shorter_than && args.choice.empty()) {
    throw std::invalid_argument(
        "say what to drop: --keep-last, --older-than, --max-size, --return-below, --shorter-than, --episode "
        "or --where");
  }
  const PruneResult result = prune_if_confirmed(args);
  if (args.json) {
    return print_json({{"dry_run", args.dry_run},
                       {"steps_dropped", result.steps_dropped},
                       {"steps_kept", result.steps_kept},
                       {"episodes_dropped", result.episodes_dropped}});
  }
  print_line(fmt::format("{} {} and {} {}.", args.dry_run ? "Would drop" : "Dropped", pruned_steps(result),
                         args.dry_run ? "keep" : "kept", format_count(result.steps_kept)));
}

}  // namespace

void add_prune(CLI::App& app) {
  auto [command, args] = add_command(app,
                                     {"prune", "Drop the steps or episodes that any of the rules takes",
                                      "replaydb prune runs/pong --keep-last 1M --shorter-than 10 --dry-run"},
                                     run_prune);
  PruneOptions& rules = args.rules;
  add_value(command, "--keep-last", "N", rules.keep_last, parse_count, "Keep only the newest N steps");
  add_value(command, "--older-than", "TIME", rules.older_than, parse_duration,
            "Drop steps older than, say, 2h");
  add_value(command, "--max-size", "SIZE", rules.max_size, parse_size,
            "Keep the newest steps that fit, say, 10GB");
  add_value(command, "--return-below", "X", rules.return_below, parse_real,
            "Drop episodes with a return below X");
  add_value(command, "--shorter-than", "N", rules.shorter_than, parse_count,
            "Drop episodes of fewer than N steps");
  add_episode_option(command, args.choice,
                     "Drop this episode, by its number in 'replaydb episodes'; may be repeated");
  add_where_option(command, args.choice, "Drop episodes that meet, say, 'success==false'");
}

}  // namespace replaydb::cli
