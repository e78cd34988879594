#pragma once

#include "read/gather.h"
#include "sampling/episode_memory.h"
#include "sampling/windows.h"

namespace replaydb {

// All that one call needs to read a view: its threads with their buffers, and what it remembers of windows
// and episodes. It serves one call at a time, and is reused because those are costly to make.
struct Reader {
  Reader(Cache& cache, const ArrayPool& arrays) : crew(cache), gatherer(crew, arrays) {}

  Crew crew;
  Gatherer gatherer;
  Windows windows{crew};
  EpisodeMemory episodes{crew.rows()};
  size_t listed_bytes = 0;  // of its windows, as the budget has counted them
};

}  // namespace replaydb
