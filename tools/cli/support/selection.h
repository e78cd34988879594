#pragma once

#include "support/episode_list.h"
#include "support/stores.h"

// The options by which the commands choose episodes and steps.
namespace replaydb::cli {

// Both options may be repeated. Adding --where also adds --match.
CLI::Option* add_episode_option(CLI::App& command, EpisodeChoice& choice, const char* help);
CLI::Option* add_where_option(CLI::App& command, EpisodeChoice& choice, const char* help);

// Negative indices count from the end.
uint64_t resolve_index(int64_t index, uint64_t count, const char* owner, const char* noun);

}  // namespace replaydb::cli
