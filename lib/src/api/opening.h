#pragma once

#include "replaydb/store.h"
#include "snapshot/committed_state.h"

// What happens to a handle's options before it opens. These hold no state, and any thread may call them.
namespace replaydb {

// Checks the options, and creates the store if they ask for that.
void prepare_directory(const Path& directory, const Options& options);
// Throws SchemaError if they contradict the store.
void check_options_against(const CommittedState& state, const Options& options);
// Throws SchemaError with the budget that such steps need.
void check_budget(const Options& options, uint64_t step_bytes, uint64_t scratch_bytes);
// The root record has no capacity for kUnlimited.
inline std::optional<uint64_t> stored_capacity(std::optional<uint64_t> capacity) {
  return capacity == kUnlimited ? std::nullopt : capacity;
}

std::optional<PrioritySettings> wanted_priorities(const Options& options);

}  // namespace replaydb
