#pragma once

#include "api/handle.h"

// checkpoints.cpp has the Store's calls that save and replace the live version: checkpoint(), restore(),
// clear() and their like. The maintenance commands use these parts of them. Any thread may call these.
namespace replaydb {

std::vector<CheckpointRecord> list_checkpoints(Connection& store);
Checkpoint describe(const CheckpointRecord& record);
// Gives `consume` the trainer's state that was saved with the checkpoint, a chunk at a time.
void read_state(const Path& directory, const Checkpoint& checkpoint,
                const std::function<void(ByteSpan)>& consume);

}  // namespace replaydb
