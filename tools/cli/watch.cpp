#include <unistd.h>

#include <algorithm>
#include <map>

#include "commands.h"
#include "platform/platform.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

struct WatchArguments : Arguments {
  double interval = 1;
  std::optional<uint64_t> count;
};

struct Measurement {
  Info store;
  Clock::time_point time = Clock::now();
  std::map<int64_t, Attachment> processes{};  // by process id, summed over the process's handles
};

Measurement measure(const std::string& path) {
  Measurement measured{info(path)};
  for (const Attachment& handle : measured.store.attached) {
    Attachment& process = measured.processes[handle.pid];
    process.added += handle.added;
    process.sampled += handle.sampled;
    process.cache_hits += handle.cache_hits;
    process.cache_misses += handle.cache_misses;
    process.memory_bytes += handle.memory_bytes;
    process.wait_seconds += handle.wait_seconds;
  }
  for (const int64_t pid : measured.store.writers) measured.processes[pid].writer = true;
  return measured;
}

// What a process did between two measurements.
struct Activity {
  int64_t pid = 0;
  Attachment totals;
  double add_rate = 0;
  double sample_rate = 0;
  std::optional<double> cache_hit_rate;
  std::optional<uint64_t> resident_bytes;
};

std::vector<Activity> activities(const Measurement& before, const Measurement& after) {
  const double seconds = std::chrono::duration<double>(after.time - before.time).count();
  std::vector<Activity> result;
  for (const auto& [pid, now] : after.processes) {
    const Attachment then = before.processes.contains(pid) ? before.processes.at(pid) : Attachment{};
    // Closing a handle takes its counts away.
    const auto gain = [](uint64_t from, uint64_t to) { return static_cast<double>(to - std::min(from, to)); };
    const double hits = gain(then.cache_hits, now.cache_hits);
    const double reads = hits + gain(then.cache_misses, now.cache_misses);
    result.push_back({pid, now, gain(then.added, now.added) / seconds,
                      gain(then.sampled, now.sampled) / seconds,
                      reads > 0 ? std::optional(hits / reads) : std::nullopt, platform::resident_bytes(pid)});
  }
  return result;
}

// Returns how full the store is, by its capacity or its max_disk, whichever is nearer.
double fill_of(const Info& store) {
  const auto share = [](uint64_t used, std::optional<uint64_t> limit) {
    return limit ? static_cast<double>(used) / static_cast<double>(*limit) : 0;
  };
  return std::max(share(store.stats.steps, store.capacity), share(store.stats.live_bytes, store.max_disk));
}

double total_rate(const std::vector<Activity>& processes, double Activity::*rate) {
  double total = 0;
  for (const Activity& process : processes) total += process.*rate;
  return total;
}

Json watch_json(const Info& store, const std::vector<Activity>& processes) {
  Json list = Json::array();
  for (const Activity& process : processes) {
    list.push_back({{"pid", process.pid},
                    {"writer", process.totals.writer},
                    {"added", process.totals.added},
                    {"sampled", process.totals.sampled},
                    {"add_rate", process.add_rate},
                    {"sample_rate", process.sample_rate},
                    {"resident_bytes", json_or_null(process.resident_bytes)},
                    {"memory_bytes", process.totals.memory_bytes},
                    {"cache_hit_rate", json_or_null(process.cache_hit_rate)},
                    {"wait_seconds", process.totals.wait_seconds}});
  }
  return {
      {"time", std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count()},
      {"steps", store.stats.steps},
      {"capacity", json_or_null(store.capacity)},
      {"fill", fill_of(store)},
      {"episodes", store.stats.episodes},
      {"disk_bytes", store.stats.disk_bytes},
      {"add_rate", total_rate(processes, &Activity::add_rate)},
      {"sample_rate", total_rate(processes, &Activity::sample_rate)},
      {"processes", list}};
}

std::string watch_text(const std::string& path, const Info& store, const std::vector<Activity>& processes) {
  const auto rate = [](double value) { return format_count(std::llround(value)); };
  Table overview("ll");
  overview.add(
      {"store", fmt::format("{}, at {}", path, format_time(static_cast<double>(std::time(nullptr))))});
  overview.add(
      {"fill",
       fmt::format("{:.1f}%: {}, {}, {} on disk", 100 * fill_of(store), counted(store.stats.steps, "step"),
                   counted(store.stats.episodes, "episode"), format_size(store.stats.disk_bytes))});
  overview.add({"adding", rate(total_rate(processes, &Activity::add_rate)) + " steps/s"});
  overview.add({"sampling", rate(total_rate(processes, &Activity::sample_rate)) + " steps/s"});
  if (processes.empty()) return overview.text() + "\nNo process is adding or sampling.\n";

  Table table("rlrrrrrr");
  table.add({"process", "role", "added/s", "sampled/s", "resident", "of budget", "cache hits", "waited"});
  for (const Activity& process : processes) {
    table.add({std::to_string(process.pid), process.totals.writer ? "writer" : "reader",
               rate(process.add_rate), rate(process.sample_rate),
               process.resident_bytes ? format_size(*process.resident_bytes) : "-",
               format_size(process.totals.memory_bytes),
               process.cache_hit_rate ? fmt::format("{:.1f}%", 100 * *process.cache_hit_rate) : "-",
               fmt::format("{:.1f} s", process.totals.wait_seconds)});
  }
  return overview.text() + "\n" + table.text();
}

void run_watch(const WatchArguments& args) {
  const bool redraw = !args.count && can_redraw(STDOUT_FILENO);
  Measurement before = measure(args.store);
  try {
    for (uint64_t shown = 0; !args.count || shown < *args.count; ++shown) {
      pause_for(shown == 0 ? std::min(args.interval, 1.0) : args.interval);
      Measurement after = measure(args.store);
      const std::vector<Activity> processes = activities(before, after);
      if (args.json) {
        print_json(watch_json(after.store, processes));
      } else {
        print_raw(redraw ? "\033[H\033[J" : shown > 0 ? "\n" : "");
        print_raw(watch_text(args.store, after.store, processes));
      }
      flush_output();
      before = std::move(after);
    }
  } catch (const Interrupted&) {
    return;  // the usual way to stop
  }
}

double parse_interval(std::string_view text) {
  const double seconds = parse_duration(text);
  if (seconds < 0.01) throw std::invalid_argument(fmt::format("expected at least 10ms, got '{}'", text));
  return seconds;
}

}  // namespace

void add_watch(CLI::App& app) {
  auto [command, args] =
      add_command(app,
                  {"watch", "Follow a live run: fill, rates, memory, cache hits and waiting",
                   "replaydb watch runs/pong --interval 500ms --count 2"},
                  run_watch);
  add_value(command, "--interval", "TIME", args.interval, parse_interval, "Between updates (1s)");
  add_value(command, "--count", "N", args.count, parse_positive,
            "Stop after N updates (by default, at Ctrl-C)");
}

}  // namespace replaydb::cli
