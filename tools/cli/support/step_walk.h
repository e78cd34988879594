#pragma once

#include <replaydb/store.h>

#include <functional>

// Walks over the steps of a store that was opened as a snapshot, at most `run` in a batch.
namespace replaydb::cli {

struct Walk {
  FieldNames fields;
  uint64_t run = 1;
  std::function<void(const Batch&)> visit;
  std::optional<View> part{};  // of whole episodes; otherwise all steps
};

void walk_in_arrival_order(const Store& store, const Walk& walk);
void walk_by_episode(const Store& store, const Walk& walk);

}  // namespace replaydb::cli
