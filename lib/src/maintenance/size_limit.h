#pragma once

#include "maintenance/scanner.h"

namespace replaydb {

// How prune makes a store fit max_size. The bytes of dropped and evicted steps are freed before any live step
// is evicted.
struct SizePlan {
  uint64_t begin_seq = 0;         // the steps before this seq are evicted
  bool must_rewrite = false;      // the store fits only without its dropped steps
  std::vector<uint64_t> packs{};  // without a rewrite, these packs must lose their dead blobs
};

// Changes nothing in the store. Only the thread that has the Scanner may call it.
SizePlan plan_size(Scanner& scanner, uint64_t max_size);

}  // namespace replaydb
