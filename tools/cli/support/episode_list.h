#pragma once

#include <replaydb/store.h>

#include <functional>

#include "api/episode_choice.h"
#include "support/output.h"

namespace replaydb::cli {

// The same episodes, but for those that a writer begins meanwhile. With a label, it shows a progress bar.
Episodes walk_episodes(const Store& store, const char* label, Episodes episodes);
// Walks all episodes in that way, until `visit` returns false.
void for_each_episode(const Store& store, const char* label,
                      const std::function<bool(const Episode&)>& visit);

// The ids of an episode's steps at these ascending offsets.
std::vector<int64_t> ids_at(const Store& store, const Episode& episode, const std::vector<uint64_t>& offsets);

std::string_view ending_name(const Episode& episode);
Json episode_json(const Episode& episode, std::optional<uint64_t> number);

}  // namespace replaydb::cli
