#pragma once

#include "gather/rows.h"
#include "lmdb/edit.h"

namespace replaydb {

// The drops of the snapshot that `rows` use, with more episodes among them. For the thread that has those.
class EpisodeDropper {
 public:
  // Each episode is named by the id of any of its steps. Ids that are gone are skipped.
  EpisodeDropper(Rows& rows, std::span<const int64_t> ids);

  [[nodiscard]] const StepSet& dropped() const { return drops_.steps; }
  [[nodiscard]] uint64_t new_steps() const { return new_steps_; }
  // Stores them, and evicts. The Edit starts from that snapshot, which has no write buffers.
  void write(Edit& edit) const;

 private:
  Rows& rows_;
  Drops drops_;
  uint64_t new_steps_ = 0;
};

}  // namespace replaydb
