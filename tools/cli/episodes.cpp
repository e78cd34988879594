#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "commands.h"
#include "support/selection.h"
#include "support/values.h"

namespace replaydb::cli {
namespace {

// A sorted list is produced in pages of this many episodes. Each page takes a pass over the store, which
// keeps memory flat.
constexpr uint64_t kSortPage = 100'000;

struct EpisodesArguments : Arguments {
  std::optional<std::string> checkpoint;
  std::string sort = "episode";
  bool reverse = false;
  uint64_t limit = std::numeric_limits<uint64_t>::max();
  uint64_t min_length = 0;
  uint64_t max_length = std::numeric_limits<uint64_t>::max();
  std::optional<double> min_return;
  std::optional<double> max_return;
  std::vector<std::string> endings;
  std::optional<int64_t> stream;
  bool complete = false;
  EpisodeChoice choice;
  std::vector<std::string> columns;
};

bool passes_filters(const EpisodesArguments& args, const Episode& episode) {
  return episode.length >= args.min_length && episode.length <= args.max_length &&
         (!args.min_return || episode.total_reward >= *args.min_return) &&
         (!args.max_return || episode.total_reward <= *args.max_return) &&
         (!args.stream || episode.stream == *args.stream) && (!args.complete || episode.complete) &&
         (args.endings.empty() ||
          std::ranges::find(args.endings, ending_name(episode)) != args.endings.end());
}

struct RankedEpisode {
  std::tuple<bool, double, int64_t> rank;  // NaN goes last, and the id breaks ties
  Episode episode;

  bool operator<(const RankedEpisode& other) const { return rank < other.rank; }
};

RankedEpisode ranked(const EpisodesArguments& args, const Episode& episode) {
  double key = episode.total_reward;
  if (args.sort == "episode") key = static_cast<double>(episode.number);
  if (args.sort == "length") key = static_cast<double>(episode.length);
  if (args.sort == "time") key = episode.time;
  if (std::isnan(key)) return {{true, 0, episode.first_id}, episode};
  return {{false, args.reverse ? -key : key, episode.first_id}, episode};
}

using EpisodeSink = std::function<void(const Episode&)>;

void list_sorted(const Store& store, const EpisodesArguments& args, const Episodes& met,
                 const EpisodeSink& emit) {
  std::optional<RankedEpisode> last;
  for (uint64_t left = args.limit; left > 0;) {
    const uint64_t wanted = std::min(left, kSortPage);
    std::vector<RankedEpisode> page;  // a heap, with the entry that goes out first on top
    page.reserve(wanted + 1);
    for (Episodes episodes = walk_episodes(store, "Sorting", met); const auto episode = episodes.next();) {
      const RankedEpisode entry = ranked(args, *episode);
      if (!passes_filters(args, *episode) || (last && !(*last < entry))) continue;
      if (page.size() == wanted && page.front() < entry) continue;
      page.push_back(entry);
      std::push_heap(page.begin(), page.end());
      if (page.size() > wanted) {
        std::pop_heap(page.begin(), page.end());
        page.pop_back();
      }
    }
    std::sort_heap(page.begin(), page.end());
    for (const RankedEpisode& entry : page) emit(entry.episode);
    if (page.size() < wanted) return;
    last = page.back();
    left -= wanted;
  }
}

void list_episodes(const Store& store, const EpisodesArguments& args, const EpisodeSink& emit) {
  const Episodes met = episodes_where(store, args.choice);
  if (args.sort != "episode" || args.reverse) return list_sorted(store, args, met, emit);
  Episodes episodes = walk_episodes(store, nullptr, met);
  for (uint64_t left = args.limit; left > 0;) {
    const auto episode = episodes.next();
    if (!episode) return;
    if (!passes_filters(args, *episode)) continue;
    emit(*episode);
    --left;
  }
}

// What --column shows of an episode's last step, a text for each field.
std::vector<std::string> last_values(const Store& store, const Episode& episode,
                                     const std::vector<FieldInfo>& fields, bool json) {
  std::vector<std::string> texts(fields.size(), json ? "null" : "-");
  if (fields.empty()) return texts;
  try {
    const Batch step = store.get({&episode.last_id, 1}, names_of(fields));
    for (size_t i = 0; i < fields.size(); ++i) {
      if (!is_present(step.columns[i])) continue;
      texts[i].clear();
      each_value_text(step.columns[i], json, [&](std::string_view piece) { texts[i] += piece; });
    }
  } catch (const NotFoundError&) {
    return texts;  // a writer has evicted the step
  }
  return texts;
}

std::vector<FieldInfo> select_columns(const Info& described, const std::vector<std::string>& names) {
  constexpr uint64_t kMaxColumnBytes = 256;
  const auto fields = names.empty() ? std::vector<FieldInfo>() : select_fields(described, names);
  for (const FieldInfo& field : fields) {
    if (step_bytes(field) <= kMaxColumnBytes) continue;
    throw std::invalid_argument(
        fmt::format("field '{}' is too large for a column; 'replaydb show' prints it", field.field.name));
  }
  return fields;
}

void run_episodes(const EpisodesArguments& args) {
  const Info described = info(args.store, args.checkpoint);
  const std::vector<FieldInfo> columns = select_columns(described, args.columns);
  const Store store = open_to_read(args.store, described, args.checkpoint);
  bool started = false;
  if (args.json) {
    const std::string start = fmt::format(R"({{"total":{},"episodes":[)", store.stats().episodes);
    list_episodes(store, args, [&](const Episode& episode) {
      print_raw(std::exchange(started, true) ? "," : start);
      print_raw("\n");
      print_json_start(episode_json(episode, episode.number));
      for (size_t i = 0; const std::string& value : last_values(store, episode, columns, true)) {
        print_raw(fmt::format("{}{}:{}", i == 0 ? R"(,"columns":{)" : ",", json_text(columns[i].field.name),
                              value));
        ++i;
      }
      print_raw(columns.empty() ? "}" : "}}");
    });
    return print_raw((started ? "\n" : start) + "]}\n");
  }
  constexpr const char* kRow = "{:>8} {:>8} {:>12}  {:<10}  {:<8} {:>6} {:>10}  {}\n";
  const auto with_columns = [](const std::string& time, const std::vector<std::string>& cells) {
    std::string text = time;
    for (size_t width = 19; const std::string& cell : cells) {
      text = fmt::format("{:<{}}  {}", text, width, cell);
      width += 14;
    }
    return text;
  };
  std::vector<std::string> headings;
  headings.reserve(columns.size());
  for (const FieldInfo& field : columns) headings.push_back(printable(field.field.name));
  list_episodes(store, args, [&](const Episode& episode) {
    if (!std::exchange(started, true)) {
      print_raw(fmt::format(kRow, "episode", "length", "return", "ending", "complete", "stream", "first id",
                            with_columns("last step", headings)));
    }
    print_raw(
        fmt::format(kRow, episode.number, episode.length, format_real(episode.total_reward),
                    ending_name(episode), episode.complete ? "yes" : "no", episode.stream, episode.first_id,
                    with_columns(format_time(episode.time), last_values(store, episode, columns, false))));
  });
  if (!started) print_notice("no episode matches");
}

}  // namespace

void add_episodes(CLI::App& app) {
  auto [command, args] = add_command(app,
                                     {"episodes", "List episodes with their length, return and ending",
                                      "replaydb episodes runs/pong --sort return --reverse --limit 10"},
                                     run_episodes);
  add_value(command, "--sort", "KEY", args.sort, parse_text, "episode (the default), length, return or time")
      ->check(CLI::IsMember({"episode", "length", "return", "time"}).description(""));
  command.add_flag("-r,--reverse", args.reverse, "Largest or newest first");
  add_value(command, "--limit", "N", args.limit, parse_count, "At most this many");
  add_value(command, "--min-length", "N", args.min_length, parse_count, "Of at least N steps");
  add_value(command, "--max-length", "N", args.max_length, parse_count, "Of at most N steps");
  add_value(command, "--min-return", "X", args.min_return, parse_real, "With a return of at least X");
  add_value(command, "--max-return", "X", args.max_return, parse_real, "With a return of at most X");
  add_names(command, "--ending", args.endings, "terminated, truncated, cut or open; may be repeated")
      ->check(CLI::IsMember({"terminated", "truncated", "cut", "open"}).description(""));
  add_value(command, "--stream", "N", args.stream, parse_index, "Of this stream");
  command.add_flag("--complete", args.complete, "Stored from the start to an end flag");
  add_where_option(command, args.choice, "With a step that meets, say, 'success==true'; may be repeated");
  add_names(command, "--column", args.columns, "Show this field at the last step; may be repeated");
  add_checkpoint_option(command, args.checkpoint, "Read this checkpoint");
}

}  // namespace replaydb::cli
