#pragma once

#include "api/handle.h"
#include "sampling/filtered_steps.h"

namespace replaydb {

// Of a handle's live steps, or of those in one of its parts. Any thread may call it.
std::shared_ptr<const EpochSteps> epoch_steps_of(std::shared_ptr<Handle> handle, FilteredSteps* filtered);

}  // namespace replaydb
