#pragma once

#include "api/handle.h"

// checkpoints.cpp has the Store's calls that save and replace the live version, such as checkpoint(),
// restore() and clear(). This header has the helpers that info() shares with them. Any thread may call these.
namespace replaydb {

std::vector<CheckpointRecord> list_checkpoints(Connection& store);
Checkpoint describe(const CheckpointRecord& record);

}  // namespace replaydb
