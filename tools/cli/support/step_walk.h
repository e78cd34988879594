#pragma once

#include <replaydb/store.h>

#include <functional>

// Describes a walk over the steps of a store that was opened with Options::snapshot. Each batch has at most
// `run` steps.
namespace replaydb::cli {

struct Walk {
  FieldNames fields;
  uint64_t run = 1;
  std::function<void(const Batch&)> visit;
  std::optional<View> view{};  // a view of whole episodes; without one, the walk visits all steps
};

void walk_in_arrival_order(const Store& store, const Walk& walk);
void walk_by_episode(const Store& store, const Walk& walk);

}  // namespace replaydb::cli
