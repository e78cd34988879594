#pragma once

#include "support/episode_list.h"
#include "support/stores.h"

// How the commands choose episodes: by --episode and --where.
namespace replaydb::cli {

struct EpisodeChoice {
  std::vector<std::string> episodes;  // numbers, "best" or "worst"
  std::vector<std::string> where;     // such as "success==true"
  std::optional<Match> match;

  [[nodiscard]] bool empty() const { return episodes.empty() && where.empty(); }
};

// Both may be repeated. --where brings --match with it.
CLI::Option* add_episode_option(CLI::App& command, EpisodeChoice& choice, const char* help);
CLI::Option* add_where_option(CLI::App& command, EpisodeChoice& choice, const char* help);
std::string parse_episode_name(std::string_view text);

// Negative indices count from the end.
uint64_t resolve_index(int64_t index, uint64_t count, const char* owner, const char* noun);
Episode find_episode(const Store& store, const std::string& which);

// The episodes that meet --where, or without it all. A wrong test is a usage error.
Episodes episodes_where(const Store& store, const EpisodeChoice& choice);
// The episodes that are named, and then those that meet --where.
Episodes chosen_episodes(const Store& store, const EpisodeChoice& choice);

}  // namespace replaydb::cli
