#pragma once

#include "snapshot/snapshots.h"

namespace replaydb {

class Committer;

// Brings a store that has updates or drops back within max_disk, in commits of its own. The bytes of dropped
// steps go first, and only then the oldest live steps. An AppendCommit does this itself for any other store.
// For the committer's thread.
class DiskLimit {
 public:
  // The arguments must outlive it.
  DiskLimit(Committer& committer, Snapshots& snapshots, Cache& cache)
      : committer_(committer), snapshots_(snapshots), cache_(cache) {}

  void enforce();

 private:
  [[nodiscard]] bool is_exceeded() const;
  void free_dropped_steps();
  void free_dropped_updates();
  std::vector<uint64_t> packs_of_new_drops(const Snapshot& snapshot);
  void vacuum();
  // Returns the packs that have blobs of steps that are gone.
  std::vector<uint64_t> evict();
  void rewrite(std::span<const uint64_t> packs);

  Committer& committer_;  // for its commit lock
  Snapshots& snapshots_;
  Cache& cache_;
  // The dropped steps whose blobs were freed.
  StepSet freed_;
  uint64_t freed_generation_ = 0;
};

}  // namespace replaydb
