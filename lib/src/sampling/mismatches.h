#pragma once

#include "gather/gatherer.h"

// Detects a store that was cut into single steps, because each X differed from the next_X before it. The
// check holds no state, and reads the snapshot of `rows` and `gatherer` in the thread that owns them.
namespace replaydb {

// Throws SchemaError, which names the field, if such a mismatch has cut most live steps from their
// successors. Any read that follows episodes would then be wrong. The check reads no step unless most steps
// begin an episode.
void check_steps_are_joined(Rows& rows, Gatherer& gatherer);
// For a caller that builds no batches.
void check_steps_are_joined(Cache& cache, const Snapshot& snapshot);

}  // namespace replaydb
