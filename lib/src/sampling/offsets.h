#pragma once

#include "gather/gatherer.h"
#include "sampling/source.h"

// Reads fields at fixed distances from the chosen steps, in the snapshot that the worker group reads. Only
// the thread that runs the worker group may call gather_shifted().
namespace replaydb {

// Which columns a call reads at the chosen steps (`plain`), and which at offsets from them (`shifted`). The
// plan borrows the offsets.
struct FieldPlan {
  struct Shifted {
    const FieldOffsets* offsets;
    std::vector<size_t> columns;
  };

  FieldPlan() = default;
  // Throws if a name, an offset or a size is wrong, or if the batch could not be held.
  FieldPlan(const Schema& schema, const Request& request);
  void check_for_n_step(const Schema& schema) const;
  [[nodiscard]] bool reads_neighbours() const;

  std::vector<size_t> plain;
  std::vector<Shifted> shifted;
  ResizePlan resized;
};

// Adds the shifted columns and `padded` to a batch that has the plain columns.
void gather_shifted(WorkerGroup& worker_group, Gatherer& gatherer, const ArrayPool& arrays,
                    const FieldPlan& plan, std::span<const int64_t> starts, Batch& batch);

}  // namespace replaydb
