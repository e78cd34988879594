#pragma once

#include "gather/gatherer.h"

// Tells when an X that differs from the next_X before it has cut a store into single steps. It holds no
// state, and reads the snapshot that `rows` and `gatherer` use, in the thread that has those.
namespace replaydb {

// Throws SchemaError, which names the field, if most live steps were cut from their successors that way.
// Whatever follows episodes would then be wrong. It reads no step unless most steps begin an episode.
void check_steps_are_joined(Rows& rows, Gatherer& gatherer);
void check_steps_are_joined(const Snapshot& snapshot);  // for a caller that builds no batches

}  // namespace replaydb
