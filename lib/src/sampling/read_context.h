#pragma once

#include "gather/gatherer.h"
#include "sampling/episode_memory.h"
#include "sampling/windows.h"

namespace replaydb {

// Owns all that one call needs to read a snapshot: the threads with their buffers, and what is remembered of
// windows and episodes. A context serves one call at a time, and the ReaderPool reuses it because it is
// costly to make.
struct ReadContext {
  // The workers of the worker group other than the calling thread.
  struct Helpers {
    size_t count = 0;
    size_t bytes_each = 0;
    [[nodiscard]] size_t bytes() const { return count * bytes_each; }
  };

  ReadContext(Cache& cache, const ArrayPool& arrays) : worker_group(cache), gatherer(worker_group, arrays) {}

  WorkerGroup worker_group;
  Gatherer gatherer;
  Windows windows{worker_group};
  EpisodeMemory episodes{worker_group.rows()};
  size_t listed_bytes = 0;             // the size of the window list, as the budget has counted it
  Helpers helpers;                     // as the budget has counted them
  std::optional<size_t> caller_bytes;  // during a call, what the budget counts for the caller's buffers
};

}  // namespace replaydb
