#pragma once

#include "sampling/filtered_steps.h"
#include "sampling/source.h"

namespace replaydb {

// Fixes the steps of one epoch: those that are live in `store` now, or with `filtered` those of one of its
// views. Any thread may call this function.
std::shared_ptr<const EpochSteps> epoch_steps_of(std::shared_ptr<Sampler::Source> store,
                                                 FilteredSteps* filtered);

}  // namespace replaydb
