#pragma once

#include "gather/gatherer.h"
#include "sampling/episode_memory.h"
#include "sampling/windows.h"

namespace replaydb {

// All that one call needs to read a snapshot: its threads with their buffers, and what it remembers of
// windows and episodes. It serves one call at a time, and is reused because those are costly to make.
struct ReadContext {
  // The worker group's workers but for the caller.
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
  size_t listed_bytes = 0;             // of its windows, as the budget has counted them
  Helpers helpers;                     // likewise
  std::optional<size_t> caller_bytes;  // while it builds a batch: what its caller's buffers count for
};

}  // namespace replaydb
