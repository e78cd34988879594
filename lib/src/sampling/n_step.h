#pragma once

#include "gather/gatherer.h"

// N-step returns in the snapshot that the worker group uses, for the worker group's caller.
namespace replaydb {

struct NStepRequest {
  std::span<const size_t> columns;
  size_t n_step;
  double gamma;
};

// Turns the seqs in `batch.ids` into ids, and fills its `columns` and `discount`.
void gather_n_step(WorkerGroup& worker_group, Gatherer& gatherer, const ArrayPool& arrays,
                   const NStepRequest& request, Batch& batch);

// Of an n-step sum: an end flag or a successor.
bool comes_from_last_step(const ColumnSpec& column);

// Throws SchemaError unless the fields allow n_step > 1 for those columns. `declared` are the handle's
// declarations.
void check_n_step(const Schema& schema, std::span<const size_t> columns, std::span<const Field> declared);

}  // namespace replaydb
