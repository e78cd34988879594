#pragma once

#include "replaydb/store.h"
#include "sampling/source.h"

// What the package's own integrations need beyond the public calls. Any thread may call these.
namespace replaydb {

enum class Goal { future, final, episode };

// For hindsight replay: the id of the step at each fraction of the rest of a step's episode, of its last
// step, or at that fraction of all of it. -1 if the step is gone or its episode is still open, unless
// `as_if_cut` takes such an episode to end at its newest step.
std::vector<int64_t> episode_steps(const Store& store, std::span<const int64_t> ids,
                                   std::span<const double> fractions, Goal goal, bool as_if_cut = false);

// For counting windows across episodes: the ids of the last `count` committed steps of each stream of the
// first writer, oldest first, as far as they are live. A stream that has no live step is left out.
std::vector<std::pair<uint32_t, std::vector<int64_t>>> stream_tails(const Store& store, uint64_t count);

// For keeping a column's values in RAM: a number that changes with each update that may have touched it.
uint64_t update_mark(const Store& store, std::string_view column);

// Stats::added, without the rest.
uint64_t steps_ever_added(const Store& store);

// For sampling several stores as one.
Masses masses(const Store& store);
void raise_largest_priority(const Store& store, double priority);
double window_mass(const Store& store, int64_t length, bool across_episodes, bool pad);

}  // namespace replaydb
