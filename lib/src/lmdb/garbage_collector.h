#pragma once

#include "lmdb/lmdb_reader.h"

namespace replaydb {

inline constexpr size_t kLargeValueBytes = 64 * kKiB;

// Finds the values that no version holds any more, a few for each commit. Between commits it remembers the
// checkpoints' names and what they hold. For whoever has the commit lock.
class GarbageCollector {
 public:
  // What a commit does, apart from its root.
  struct Commit {
    const Root& previous;
    const SerialsByKind& added;
    const CheckpointRecord* new_checkpoint;  // or null
    const SerialSet& being_copied;           // these values stay for now
    size_t large_puts;
    size_t released;  // values of updates and drops
  };

  struct CheckpointName {
    uint64_t serial;
    std::string name;
    bool named;
  };

  // Of those committed checkpoints, oldest first. It reads only the ones that are new to it, unless one went.
  const std::vector<CheckpointName>& checkpoints(const LmdbReader& reader, const SerialSet& serials);
  // Returns what the commit should erase. It notes in `root` whether garbage is left, and tidies its sets.
  std::vector<RecordKey> collect(const LmdbReader& reader, const Commit& commit, Root& root);

 private:
  SerialSet known_serials_;
  std::vector<CheckpointName> names_;
  SerialsByKind held_;
};

}  // namespace replaydb
