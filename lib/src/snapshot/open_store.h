#pragma once

#include "base/file.h"
#include "base/mutex.h"

namespace replaydb {

class Writer;

// What the handles of one process on one store know of each other: their writers, and how often those have
// committed. Thread-safe.
class OpenStore {
 public:
  // The same object for as long as anyone holds it, also if the directory is renamed.
  static std::shared_ptr<OpenStore> of(const Path& directory, uint64_t store_id);
  // A child starts with no store open.
  static void before_fork() UNCHECKED_LOCKS;
  static void after_fork(bool in_child) UNCHECKED_LOCKS;

  OpenStore(File directory, uint64_t store_id) : directory_(std::move(directory)), store_id_(store_id) {}

  void enlist(const std::shared_ptr<Writer>& writer);
  [[nodiscard]] std::vector<std::shared_ptr<Writer>>
  writers();  // oldest first, in which order they are locked

  // Held while a new epoch is synced, and by a writing handle while it looks for commits. A commit that
  // cannot be synced is taken back, and nobody may have dropped drafts for it.
  Mutex& epoch_gate() { return epoch_gate_; }

  void note_commit() { ++commits_; }
  void note_new_epoch() { ++epochs_; }
  [[nodiscard]] uint64_t commits() const { return commits_; }
  [[nodiscard]] uint64_t epochs() const { return epochs_; }

 private:
  const File directory_;  // held, so that no new one can take its identity
  const uint64_t store_id_;
  std::atomic<uint64_t> commits_ = 0;
  std::atomic<uint64_t> epochs_ = 0;
  Mutex epoch_gate_{LockRank::epoch};
  Mutex mutex_;
  std::vector<std::weak_ptr<Writer>> writers_ GUARDED_BY(mutex_);
};

}  // namespace replaydb
