#pragma once

#include "api/handle.h"

// editing.cpp has the Store's calls that edit the live version in a commit of their own: resize(),
// add_field(), set_metadata() and the dropping of episodes. This header has the two helpers that other files
// share with those calls. Any thread may call them.
namespace replaydb {

// Each episode is named by the id of any of its steps. Returns how many steps were dropped.
uint64_t drop_episodes(Connection& store, std::span<const int64_t> ids);
std::string read_metadata(const Snapshot& snapshot);

}  // namespace replaydb
