#pragma once

#include "replaydb/error.h"
#include "replaydb/store.h"

// What --episode, --where and --match mean, for both `replaydb` and `replaydb-convert`.
namespace replaydb {

struct EpisodeChoice {
  std::vector<std::string> episodes;  // numbers, "best" or "worst"
  std::vector<std::string> where;     // such as "success==true"
  std::optional<Match> match;

  [[nodiscard]] bool empty() const { return episodes.empty() && where.empty(); }
};

// A --where that does not fit the store's fields. To a command, that is bad usage.
struct WhereError : SchemaError {
  using SchemaError::SchemaError;
};

// Of complete episodes, or if there are none, of all.
struct EpisodeSummary {
  bool complete_only = false;
  uint64_t count = 0;
  uint64_t steps = 0;
  uint64_t shortest = 0;
  uint64_t longest = 0;
  // These leave out returns that are NaN or infinite.
  double mean_return = 0;
  uint64_t finite_returns = 0;
  std::optional<Episode> best;
  std::optional<Episode> worst;
};

// Goes through all of them.
EpisodeSummary summarize_episodes(Episodes episodes);

// The same episodes, but for those that a writer begins meanwhile.
Episodes present_episodes(const Store& store, Episodes episodes);

// Takes the place of present_episodes() in a search that may be long, so that a command can show its
// progress.
using EpisodeWalk = Episodes (*)(const Store& store, const char* label, Episodes episodes);

std::string parse_episode_name(std::string_view text);
Episode find_named_episode(const Store& store, const std::string& name, EpisodeWalk walk = nullptr);

// The episodes that meet --where, or without it all.
Episodes episodes_where(const Store& store, const EpisodeChoice& choice);
// The episodes that are named or meet --where, each once and oldest first. An empty choice takes all.
Episodes choose_episodes(const Store& store, const EpisodeChoice& choice, EpisodeWalk walk = nullptr);

}  // namespace replaydb
