#pragma once

#include <replaydb/store.h>

#include <functional>

#include "api/episode_choice.h"
#include "support/output.h"

// Iterates over a store's episodes, and formats them for output.
namespace replaydb::cli {

// Returns `episodes` without the episodes that a writer begins during the walk. With a label, it shows a
// progress bar.
Episodes walk_episodes(const Store& store, const char* label, Episodes episodes);
// Visits all the store's episodes as walk_episodes() does, until `visit` returns false.
void for_each_episode(const Store& store, const char* label,
                      const std::function<bool(const Episode&)>& visit);

// The ids of an episode's steps at these ascending offsets.
std::vector<int64_t> ids_at(const Store& store, const Episode& episode, const std::vector<uint64_t>& offsets);

std::string_view ending_name(const Episode& episode);
Json episode_json(const Episode& episode, std::optional<uint64_t> number);

}  // namespace replaydb::cli
