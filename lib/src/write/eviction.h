#pragma once

#include <span>

#include "storage/records.h"
#include "storage/segment_format.h"

namespace replaydb {

// Moves the live head until the root's limits hold, and takes out of the live set the segments that have no
// live step and no frame that a live or uncommitted step refers to. `segments` are the live set, in order.
// Returns the bytes that stay.
uint64_t evict(Root& root, std::span<const SegmentEntry* const> segments);

}  // namespace replaydb
