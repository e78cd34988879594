#pragma once

#include "replaydb/error.h"
#include "replaydb/store.h"

// What --episode, --where and --match mean, for both `replaydb` and `replaydb-convert`. These functions hold
// no state, and any thread may call them.
namespace replaydb {

struct EpisodeChoice {
  std::vector<std::string> episodes;  // numbers, "best" or "worst"
  std::vector<std::string> where;     // such as "success==true"
  std::optional<Match> match;

  [[nodiscard]] bool empty() const { return episodes.empty() && where.empty(); }
};

// Thrown for a --where that does not fit the store's fields. A command reports this error as bad usage.
struct WhereError : SchemaError {
  using SchemaError::SchemaError;
};

// Statistics of the complete episodes, or of all episodes if none is complete.
struct EpisodeSummary {
  bool complete_only = false;
  uint64_t count = 0;
  uint64_t steps = 0;
  uint64_t shortest = 0;
  uint64_t longest = 0;
  // The members below leave out returns that are NaN or infinite.
  double mean_return = 0;
  uint64_t finite_returns = 0;
  std::optional<Episode> best;
  std::optional<Episode> worst;
};

// Reads `episodes` to the end.
EpisodeSummary summarize_episodes(Episodes episodes);

// Returns `episodes` without the episodes that a writer begins after this call.
Episodes present_episodes(const Store& store, Episodes episodes);

// Takes the place of present_episodes() in a search that may be long, so that a command can show its
// progress.
using EpisodeWalk = Episodes (*)(const Store& store, const char* label, Episodes episodes);

std::string parse_episode_name(std::string_view text);
Episode find_named_episode(const Store& store, const std::string& name, EpisodeWalk walk = nullptr);

// Returns the episodes that meet --where, or all episodes if there is no --where.
Episodes episodes_where(const Store& store, const EpisodeChoice& choice);
// Returns the episodes that are named or meet --where, each once and oldest first. An empty choice selects
// all episodes.
Episodes choose_episodes(const Store& store, const EpisodeChoice& choice, EpisodeWalk walk = nullptr);

}  // namespace replaydb
