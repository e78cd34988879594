#pragma once

#include "api/handle.h"
#include "sampling/part.h"

namespace replaydb {

// Of a handle's live steps, or of those in one of its parts. Any thread may call it.
std::shared_ptr<const Tour> start_tour(std::shared_ptr<Handle> handle, Part* part);

}  // namespace replaydb
