#pragma once

#include "gather/gather.h"

// N-step returns in the view that the crew uses, for the crew's caller.
namespace replaydb {

struct NStepRequest {
  std::span<const size_t> leaves;
  size_t n_step;
  double gamma;
};

// Turns the seqs in `batch.ids` into ids, and fills its `columns` and `discount`. Returns the samples that
// the crew has lost, some of them twice.
std::vector<size_t> gather_n_step(Crew& crew, Gatherer& gatherer, const ArrayPool& arrays,
                                  const NStepRequest& request, Batch& batch);

// Of an n-step sum: an end flag or a successor.
bool comes_from_last_step(const Leaf& leaf);

// Throws SchemaError unless the fields allow n_step > 1 for those leaves. `declared` are the handle's
// declarations.
void check_n_step(const Schema& schema, std::span<const size_t> leaves, std::span<const Field> declared);

}  // namespace replaydb
