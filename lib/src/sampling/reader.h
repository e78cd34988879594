#pragma once

#include "gather/gather.h"
#include "sampling/episode_memory.h"
#include "sampling/windows.h"

namespace replaydb {

// All that one call needs to read a view: its threads with their buffers, and what it remembers of windows
// and episodes. It serves one call at a time, and is reused because those are costly to make.
struct Reader {
  // The crew's workers but for the caller.
  struct Helpers {
    size_t count = 0;
    size_t bytes_each = 0;
    [[nodiscard]] size_t bytes() const { return count * bytes_each; }
  };

  Reader(Cache& cache, const ArrayPool& arrays) : crew(cache), gatherer(crew, arrays) {}

  Crew crew;
  Gatherer gatherer;
  Windows windows{crew};
  EpisodeMemory episodes{crew.rows()};
  size_t listed_bytes = 0;             // of its windows, as the budget has counted them
  Helpers helpers;                     // likewise
  std::optional<size_t> caller_bytes;  // while it builds a batch: what its caller's buffers count for
};

}  // namespace replaydb
