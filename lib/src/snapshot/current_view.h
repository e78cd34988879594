#pragma once

#include "snapshot/read_view.h"

namespace replaydb {

// The newest ReadView of a handle. Its committed state and its drafts change here, each in one step, so no
// view has a step twice or a draft of another epoch. Thread-safe; its mutex is held only to swap pointers.
class CurrentView {
 public:
  explicit CurrentView(StateRef state) : state_(std::move(state)) {}

  [[nodiscard]] ViewRef get() const;
  [[nodiscard]] StateRef committed() const;

  // From now on, drafts give way when a root says that the writer with this token has committed them.
  void commit_as(uint64_t token);
  // Throws BusyError rather than drop drafts for an epoch that was begun without knowing of their writer.
  void show(StateRef state);
  // The writer's newest draft, as far as it is filled now. Only the thread that appends may call it.
  void show(const std::shared_ptr<Draft>& draft);

  [[nodiscard]] uint64_t draft_bytes() const { return sealed_bytes() + open_bytes_; }
  [[nodiscard]] uint64_t sealed_bytes() const { return sealed_bytes_; }
  [[nodiscard]] std::optional<uint64_t> oldest_draft() const;

 private:
  mutable Mutex mutex_{LockRank::view};
  StateRef state_ GUARDED_BY(mutex_);
  std::vector<DraftExtent> drafts_ GUARDED_BY(mutex_);
  uint64_t rows_committed_ GUARDED_BY(mutex_) = 0;
  uint64_t token_ GUARDED_BY(mutex_) = 0;
  mutable ViewRef view_ GUARDED_BY(mutex_);  // made when it is asked for, since adds far outnumber reads
  std::atomic<uint64_t> sealed_bytes_ = 0;
  std::atomic<uint64_t> open_bytes_ = 0;
};

}  // namespace replaydb
