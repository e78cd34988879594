#pragma once

#include <replaydb/store.h>

#include <functional>

#include "support/output.h"

namespace replaydb::cli {

// The same episodes, but for those that a writer begins meanwhile. With a label, it shows a progress bar.
Episodes walk_episodes(const Store& store, const char* label, Episodes episodes);
// Walks all episodes in that way, until `visit` returns false.
void for_each_episode(const Store& store, const char* label,
                      const std::function<bool(const Episode&)>& visit);

// The ids of an episode's steps at these ascending offsets.
std::vector<int64_t> ids_at(const Store& store, const Episode& episode, const std::vector<uint64_t>& offsets);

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

EpisodeSummary summarize_episodes(const Store& store);

std::string_view ending_name(const Episode& episode);
Json episode_json(const Episode& episode, std::optional<uint64_t> number);

}  // namespace replaydb::cli
