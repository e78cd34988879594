#pragma once

#include "base/file.h"
#include "base/mutex.h"

namespace replaydb {

// What one process's handles on one store share: the counts of their commits and generations, which tell a
// handle of its siblings' commits without a system call, and the generation gate. Thread-safe.
class OpenStore {
 public:
  // The same object for as long as anyone holds it, also if the directory is renamed.
  static std::shared_ptr<OpenStore> of(const Path& directory, uint64_t store_id);
  // A child starts with no store open.
  static void before_fork() UNCHECKED_LOCKS;
  static void after_fork(bool in_child) UNCHECKED_LOCKS;

  OpenStore(File directory, uint64_t store_id) : directory_(std::move(directory)), store_id_(store_id) {}

  // Held while a new generation is synced, and by a writing handle while it looks for commits. A commit that
  // cannot be synced is taken back, and nobody may have dropped write buffers for it.
  Mutex& generation_gate() { return generation_gate_; }

  void note_commit() { ++commits_; }
  void note_new_generation() { ++generations_; }
  [[nodiscard]] uint64_t commits() const { return commits_; }
  [[nodiscard]] uint64_t generations() const { return generations_; }

 private:
  const File directory_;  // held, so that no new one can take its identity
  const uint64_t store_id_;
  std::atomic<uint64_t> commits_ = 0;
  std::atomic<uint64_t> generations_ = 0;
  Mutex generation_gate_{LockRank::generation};
};

}  // namespace replaydb
