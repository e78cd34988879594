#include <algorithm>

#include "commands.h"
#include "support/stores.h"

namespace replaydb::cli {
namespace {

struct ResizeArguments : DroppingArguments {
  uint64_t capacity = 0;
};

void run_resize(const ResizeArguments& args) {
  if (args.capacity == 0) throw std::invalid_argument("CAPACITY: expected at least 1, got 0");
  const bool is_unlimited = args.capacity == kUnlimited;
  const Info described = info(args.store);
  refuse_live_writer(args, described);
  const uint64_t kept = std::min(described.stats.steps, args.capacity);
  const uint64_t dropped = described.stats.steps - kept;
  const std::string loss = "the oldest " + counted(dropped, "step");
  if (dropped > 0 ? go_ahead(args, described, "drop " + loss) : !args.dry_run) {
    const Store store = Store::open(args.store, small_handle(described, Mode::append));
    store.resize(args.capacity);
    store.close();
  }
  if (args.json) {
    return print_json({{"dry_run", args.dry_run},
                       {"capacity", is_unlimited ? Json() : Json(args.capacity)},
                       {"capacity_before", json_or_null(described.capacity)},
                       {"steps_dropped", dropped},
                       {"steps_kept", kept}});
  }
  print_line(fmt::format("{} the capacity to {}, dropping {}.", args.dry_run ? "Would set" : "Set",
                         is_unlimited ? "unlimited" : format_count(args.capacity),
                         dropped > 0 ? loss : "nothing"));
}

}  // namespace

void add_resize(CLI::App& app) {
  auto [command, args] = add_command(
      app,
      {"resize", "Change the capacity; shrinking keeps the newest steps", "replaydb resize runs/pong 2M"},
      run_resize);
  add_value(command, "CAPACITY", "", args.capacity, parse_capacity, "The most steps to keep, or 'unlimited'")
      ->required();
}

}  // namespace replaydb::cli
