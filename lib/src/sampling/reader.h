#pragma once

#include "read/gather.h"
#include "sampling/windows.h"

namespace replaydb {

// All that one call needs to read a view: its buffers, its decoding threads and what it remembers of windows.
// It serves one call at a time, and is reused because those are costly to make.
struct Reader {
  Reader(Cache& cache, const ArrayPool& arrays) : rows(cache), gatherer(rows, arrays) {}

  Rows rows;
  Gatherer gatherer;
  Windows windows{rows};
};

}  // namespace replaydb
