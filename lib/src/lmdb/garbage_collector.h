#pragma once

#include "lmdb/lmdb_reader.h"

namespace replaydb {

inline constexpr size_t kLargeValueBytes = 64 * kKiB;

// Finds the values that no version holds any more, a few for each commit. Between commits it caches the
// checkpoints' names and the serials that they hold. Only the thread that holds the commit lock may call it.
class GarbageCollector {
 public:
  // What a commit does, apart from its root.
  struct Commit {
    const Root& previous;
    const SerialsByKind& added;
    const CheckpointRecord* new_checkpoint;  // or null
    const SerialSet& pinned;                 // a copy is reading these values, so they must stay for now
    size_t large_puts;
    size_t released;  // how many values of updates and drops the commit has released
  };

  struct CheckpointName {
    uint64_t serial;
    std::string name;
    bool named;
  };

  // Returns the names of the committed checkpoints in `serials`, oldest first. It reads only the checkpoints
  // that it has not cached, unless a cached checkpoint has been dropped.
  const std::vector<CheckpointName>& checkpoints(const LmdbReader& reader, const SerialSet& serials);
  // Returns the keys that the commit should erase. It notes in `root` whether garbage is left, and joins the
  // ranges in the root's sets of serials.
  std::vector<RecordKey> collect(const LmdbReader& reader, const Commit& commit, Root& root);

 private:
  SerialSet known_serials_;
  std::vector<CheckpointName> names_;
  SerialsByKind held_;
};

}  // namespace replaydb
