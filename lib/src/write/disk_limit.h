#pragma once

#include "snapshot/snapshots.h"

namespace replaydb {

class Committer;

// Brings a store that has updates or drops back within max_disk, in commits of its own. The bytes of dropped
// steps are freed first, and only then are the oldest live steps evicted. For any other store, the
// AppendCommit enforces max_disk itself. Only the Committer's thread may call it, and without the commit
// lock.
class DiskLimit {
 public:
  // The arguments must outlive the DiskLimit.
  DiskLimit(Committer& committer, Snapshots& snapshots) : committer_(committer), snapshots_(snapshots) {}

  void enforce();

 private:
  [[nodiscard]] bool is_exceeded() const;
  void free_dropped_steps();
  void free_dropped_updates();
  std::vector<uint64_t> packs_of_new_drops(const Snapshot& snapshot);
  void vacuum();
  // Returns the packs that have blobs of evicted or dropped steps.
  std::vector<uint64_t> evict();
  void rewrite(std::span<const uint64_t> packs);

  Committer& committer_;  // for its commit lock
  Snapshots& snapshots_;
  // The dropped steps whose blobs were freed.
  StepSet freed_;
  uint64_t freed_generation_ = 0;
};

}  // namespace replaydb
