#pragma once

#include "read/gather.h"

// N-step returns in the view that `rows` uses, in the thread that has those.
namespace replaydb {

// Fills `batch.columns`, `ids` and `discount` for the steps at `seqs`. It overwrites the seqs with the ids.
void gather_n_step(Rows& rows, Gatherer& gatherer, const ArrayPool& arrays, std::span<int64_t> seqs,
                   std::span<const size_t> leaves, size_t n_step, double gamma, Batch& batch);

// Throws SchemaError unless the fields allow n_step > 1.
void check_n_step(const Schema& schema);

}  // namespace replaydb
