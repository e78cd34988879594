#pragma once

#include "replaydb/store.h"
#include "snapshot/committed_state.h"

// What happens to a handle's options before it opens. These hold no state, and any thread may call them.
namespace replaydb {

// Checks the options, and creates the store if they ask for that.
void prepare_directory(const Path& directory, const Options& options);
// Throws SchemaError if they contradict the store.
void check_options_against(const CommittedState& state, const Options& options);
// The root record has no capacity for kUnlimited.
inline std::optional<uint64_t> stored_capacity(std::optional<uint64_t> capacity) {
  return capacity == kUnlimited ? std::nullopt : capacity;
}

}  // namespace replaydb
