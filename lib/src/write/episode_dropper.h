#pragma once

#include "gather/rows.h"
#include "lmdb/edit.h"

namespace replaydb {

// Works out what a store's drops are once more episodes are dropped, and writes the result. It reads the
// snapshot of `rows`, in the thread that owns `rows`.
class EpisodeDropper {
 public:
  // Each episode is named by the id of any of its steps. Ids that are gone are skipped.
  EpisodeDropper(Rows& rows, std::span<const int64_t> ids);

  [[nodiscard]] const StepSet& dropped() const { return drops_.steps; }
  [[nodiscard]] uint64_t new_steps() const { return new_steps_; }
  // Stores the drops, and evicts. `edit` must start from the snapshot of `rows`, which may have no write
  // buffers.
  void write(Edit& edit) const;

 private:
  Rows& rows_;
  Drops drops_;
  uint64_t new_steps_ = 0;
};

}  // namespace replaydb
