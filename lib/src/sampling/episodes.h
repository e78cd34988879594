#pragma once

#include "read/rows.h"
#include "replaydb/store.h"

// Episodes of the view that `rows` uses, in the thread that has those.
namespace replaydb {

// Whether no live step of the same episode precedes this one.
bool begins_episode(Rows& rows, const RowHeader& header);
RowRef first_of_episode(Rows& rows, RowRef place);
// The first step of the episode after the one that begins with that id, or of the oldest. None at the end.
RowRef find_next_episode(Rows& rows, std::optional<int64_t> previous_first_id);
// The episode from `first` on.
Episode describe_episode(Rows& rows, RowRef first);
// Calls `visit(place, header)` for up to `count` steps of the episode, and returns how many there were.
uint64_t walk_episode(Rows& rows, RowRef place, uint64_t count,
                      const std::function<void(const RowRef&, const RowHeader&)>& visit);

// From the table's summaries; it reads rows only around the oldest live step.
uint64_t count_episodes(Rows& rows);

}  // namespace replaydb
