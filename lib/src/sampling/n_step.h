#pragma once

#include "gather/gatherer.h"

// Computes n-step returns in the snapshot that the worker group reads. Only the thread that runs the worker
// group may call gather_n_step().
namespace replaydb {

struct NStepRequest {
  std::span<const size_t> columns;
  size_t n_step;
  double gamma;
};

// A batch's `discount` for `n` steps: an array for each reward, filled with `gamma`.
std::vector<Column> one_step_discounts(const Schema& schema, const ArrayPool& arrays, size_t n, double gamma);

// For n_step > 1. Turns the seqs in `batch.ids` into ids, fills its `columns`, and overwrites its one-step
// discounts.
void gather_n_step(WorkerGroup& worker_group, Gatherer& gatherer, const ArrayPool& arrays,
                   const NStepRequest& request, Batch& batch);

// Whether an n-step transition takes the column from its last step, as it does end flags and successors.
bool comes_from_last_step(const ColumnSpec& column);

// Throws SchemaError unless the fields allow n_step > 1 for `columns`. `declared` has the handle's
// declarations.
void check_n_step(const Schema& schema, std::span<const size_t> columns, std::span<const Field> declared);

}  // namespace replaydb
