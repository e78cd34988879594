#pragma once

#include <cstdint>

// Counts forks, so that an object can tell that it is a child's copy. Any thread may call these functions.
namespace replaydb {

// Returns the number of forks between the original process and this one. An object from before the last fork
// has lost its threads.
uint64_t fork_count();
void note_fork_in_child();

}  // namespace replaydb
