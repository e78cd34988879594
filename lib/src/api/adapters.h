#pragma once

#include "replaydb/store.h"
#include "sampling/source.h"

// The calls that the package's own integrations need beyond the public ones. They hold no state, and any
// thread may call them.
namespace replaydb {

enum class Goal { future, final, episode };

// Picks a goal step for each of `ids`, for hindsight replay, and returns the goals' ids. A `future` goal lies
// at the given fraction of the rest of the step's episode, an `episode` goal at that fraction of the whole
// episode, and a `final` goal is its last step. The id is -1 if the step is gone or its episode is still
// open, unless `as_if_cut` takes an open episode to end at its newest step.
std::vector<int64_t> episode_steps(const Store& store, std::span<const int64_t> ids,
                                   std::span<const double> fractions, Goal goal, bool as_if_cut = false);

// Returns the ids of the last `count` committed steps of each of the first writer's streams, oldest first,
// for counting windows across episodes. Only live steps count, and a stream that has none is left out.
std::vector<std::pair<uint32_t, std::vector<int64_t>>> stream_tails(const Store& store, uint64_t count);

// Returns a number that changes with each update that may have touched the column. A caller that keeps the
// column's values in RAM can tell from the number when they are stale.
uint64_t update_mark(const Store& store, std::string_view column);

// Returns the number that tells a store and its copies from another store at the same path.
uint64_t store_id(const Store& store);

// Returns Stats::added, without the cost of the other statistics.
uint64_t steps_ever_added(const Store& store);

// A summary of one snapshot that is cheap to read, and that changes whenever steps are added or removed.
struct Extent {
  std::optional<uint64_t> capacity;
  uint64_t steps = 0;
  std::optional<uint64_t> newest_id;
  uint64_t added = 0;  // as in Stats
};
Extent extent_of(const Store& store);

// For a caller that samples several stores as if they were one, so that new steps get the same priority in
// all.
void raise_largest_priority(const Store& store, double priority);

}  // namespace replaydb
