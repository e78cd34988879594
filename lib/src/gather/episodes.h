#pragma once

#include "gather/rows.h"
#include "replaydb/store.h"

// Episodes of the snapshot that `rows` uses, in the thread that has those.
namespace replaydb {

// Whether no live step of the same episode precedes this one.
bool begins_episode(Rows& rows, const RowHeader& header);
RowRef first_of_episode(Rows& rows, RowRef place);
// The episode from `first` on, without its number. `members` are the steps that meet a condition.
Episode describe_episode(Rows& rows, RowRef first, const StepSet* members = nullptr);
Episode::Tail tail_of(const Snapshot& snapshot, const RowRef& last, const RowHeader& header);
// Calls `visit(place, header)` for up to `count` steps of the episode, and returns how many there were.
uint64_t walk_episode(Rows& rows, RowRef place, uint64_t count,
                      const std::function<void(const RowRef&, const RowHeader&)>& visit);

// How many episodes begin in a range of seqs. It goes by the table's summaries, and reads rows only at the
// range's ends and where an episode's first steps are evicted.
uint64_t count_episodes(Rows& rows, uint64_t from = 0, uint64_t to = UINT64_MAX);

}  // namespace replaydb
