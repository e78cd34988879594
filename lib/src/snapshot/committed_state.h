#pragma once

#include "schema/schema.h"
#include "table/segment_table.h"
#include "updates/changes.h"

namespace replaydb {

// The live store or a checkpoint, as one commit left it. Immutable, so any thread may read it.
struct CommittedState {
  std::shared_ptr<const DataFile> data;
  uint64_t transaction = 0;
  // Counts the changes of Root::generation_id that the handle has seen. Unlike Root::generation_id, it never
  // returns to an earlier value.
  uint64_t generation = 0;
  uint64_t reloads = 0;  // goes up when nothing that was derived from earlier states can be trusted
  Root root;
  std::optional<CheckpointRecord> checkpoint;
  std::shared_ptr<const Schema> schema;
  SegmentTable table;
  CommittedChanges changes{};

  [[nodiscard]] const Version& version() const { return checkpoint ? checkpoint->version : root.live; }
  [[nodiscard]] std::optional<uint64_t> capacity() const {
    return checkpoint ? checkpoint->capacity : root.capacity;
  }
};

using StateRef = std::shared_ptr<const CommittedState>;

}  // namespace replaydb
