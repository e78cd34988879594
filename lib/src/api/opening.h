#pragma once

#include "replaydb/store.h"
#include "snapshot/committed_state.h"

// Checks a handle's options, and creates its store if need be. These functions hold no state, and any thread
// may call them.
namespace replaydb {

// Checks the options, and creates the store if it is missing and the options allow creating it.
void prepare_directory(const Path& directory, const Options& options);
// Throws SchemaError if the options contradict the store.
void check_options_against(const CommittedState& state, const Options& options);
// The root record stores an unlimited capacity as no capacity.
inline std::optional<uint64_t> stored_capacity(std::optional<uint64_t> capacity) {
  return capacity == kUnlimited ? std::nullopt : capacity;
}

}  // namespace replaydb
