#pragma once

#include "fetch/shared_cache.h"

namespace replaydb {

// What one process's handles on one store share: the cache, the counts of their commits and generations,
// which tell a handle of its siblings' commits without a system call, and the generation gate. Thread-safe.
class OpenStore {
 public:
  // Returns the same object for a store as long as anyone holds it, even if the directory is renamed.
  static std::shared_ptr<OpenStore> of(const Path& directory, uint64_t store_id);
  // A forked child starts with no store open.
  static void before_fork() UNCHECKED_LOCKS;
  static void after_fork(bool in_child) UNCHECKED_LOCKS;

  OpenStore(File directory, uint64_t store_id) : directory_(std::move(directory)), store_id_(store_id) {}

  // Held while a new generation is synced, and by a writing handle while it loads commits. A new generation
  // makes a handle discard its write buffers, so no writing handle may see one that could still fail to sync
  // and be rolled back.
  Mutex& generation_gate() { return generation_gate_; }

  SharedCache& cache() { return cache_; }

  void note_commit() { ++commits_; }
  void note_new_generation() { ++generations_; }
  [[nodiscard]] uint64_t commits() const { return commits_; }
  [[nodiscard]] uint64_t generations() const { return generations_; }

 private:
  const File directory_;  // kept open, so that no new directory can reuse its inode
  const uint64_t store_id_;
  std::atomic<uint64_t> commits_ = 0;
  std::atomic<uint64_t> generations_ = 0;
  Mutex generation_gate_{LockRank::generation};
  SharedCache cache_;
};

}  // namespace replaydb
