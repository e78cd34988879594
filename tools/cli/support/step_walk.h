#pragma once

#include <replaydb/store.h>

#include <functional>

// Walks over the steps that a store holds at the start, at most `run` in a batch. A writer may go on adding
// and evicting meanwhile: no step comes twice, and those evicted before their turn are left out.
namespace replaydb::cli {

struct Walk {
  FieldNames fields;
  uint64_t run = 1;
  std::function<void(const Batch&)> visit;
  std::optional<View> part{};  // of whole episodes; otherwise all steps
};

// These return how many steps were left out.
uint64_t walk_in_arrival_order(const Store& store, const Walk& walk);
uint64_t walk_by_episode(const Store& store, const Walk& walk);

}  // namespace replaydb::cli
