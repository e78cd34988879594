#pragma once

#include "maintenance/scanner.h"

namespace replaydb {

// How prune makes a store fit max_size. The bytes of steps that are gone already go before any live step.
struct SizePlan {
  uint64_t begin_seq = 0;
  bool must_rewrite = false;      // the store fits only without its dropped steps
  std::vector<uint64_t> packs{};  // otherwise, these must lose the blobs of steps that are gone
};

SizePlan plan_size(Scanner& scanner, uint64_t max_size);

}  // namespace replaydb
