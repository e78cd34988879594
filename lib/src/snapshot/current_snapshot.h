#pragma once

#include "snapshot/snapshot.h"

namespace replaydb {

// The newest Snapshot of a handle. Its committed state and its write buffers change here, each in one step,
// so no snapshot has a step twice or a write buffer of another generation. Thread-safe; its mutex is held
// only to swap pointers.
class CurrentSnapshot {
 public:
  explicit CurrentSnapshot(StateRef state) : state_(std::move(state)) {}

  [[nodiscard]] SnapshotRef get() const;
  [[nodiscard]] StateRef committed() const;

  // From now on, write buffers give way when a root says that the writer with this token has committed them.
  void commit_as(uint64_t token);
  // Throws BusyError rather than drop write buffers for a generation that was begun without knowing of their
  // writer.
  void show(StateRef state);
  // The writer's newest write buffer, as far as it is filled now. Only the thread that appends may call it.
  void show(const std::shared_ptr<WriteBuffer>& write_buffer);

  [[nodiscard]] uint64_t buffered_bytes() const { return sealed_bytes() + open_bytes_; }
  [[nodiscard]] uint64_t sealed_bytes() const { return sealed_bytes_; }
  [[nodiscard]] std::optional<uint64_t> oldest_buffer() const;

 private:
  mutable Mutex mutex_{LockRank::snapshot};
  StateRef state_ GUARDED_BY(mutex_);
  std::vector<BufferExtent> write_buffers_ GUARDED_BY(mutex_);
  uint64_t rows_committed_ GUARDED_BY(mutex_) = 0;
  uint64_t token_ GUARDED_BY(mutex_) = 0;
  mutable SnapshotRef snapshot_
      GUARDED_BY(mutex_);  // made when it is asked for, since adds far outnumber reads
  std::atomic<uint64_t> sealed_bytes_ = 0;
  std::atomic<uint64_t> open_bytes_ = 0;
};

}  // namespace replaydb
