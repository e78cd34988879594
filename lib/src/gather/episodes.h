#pragma once

#include "gather/rows.h"
#include "replaydb/store.h"

// Finds, walks and counts the episodes of the snapshot that `rows` uses. Only the thread that owns `rows` may
// call these functions.
namespace replaydb {

// Whether the step is the first live step of its episode.
bool begins_episode(Rows& rows, const RowHeader& header);
RowRef first_of_episode(Rows& rows, RowRef place);
// Describes the episode from `first` on, but leaves its number unset. `members`, if given, has the steps that
// meet a view's conditions.
Episode describe_episode(Rows& rows, RowRef first, const StepSet* members = nullptr);
Episode::Tail tail_of(const Snapshot& snapshot, const RowRef& last, const RowHeader& header);
// Calls `visit(place, header)` for up to `count` steps of the episode, and returns how many there were.
uint64_t walk_episode(Rows& rows, RowRef place, uint64_t count,
                      const std::function<void(const RowRef&, const RowHeader&)>& visit);

// Counts the episodes that begin in a range of seqs. It relies on the table's summaries, and reads rows only
// at the range's ends and where an episode's earlier steps were evicted or dropped.
uint64_t count_episodes(Rows& rows, uint64_t from = 0, uint64_t to = UINT64_MAX);

}  // namespace replaydb
