#pragma once

#include "sampling/reader_pool.h"
#include "write/append_commit.h"
#include "write/disk_limit.h"

namespace replaydb {

// What a handle has not committed yet, and the Committer's work on it. Any thread may measure it; only the
// committer's thread does the work.
class Backlog : public Committer::Work {
 public:
  // All of these must outlive it.
  struct Parts {
    const Options& options;
    CurrentSnapshot& current;
    Priorities& priorities;
    Editor& editor;
    ReaderPool& readers;
    Cache& cache;
    const MemoryBudget& budget;
  };

  // `seal_draft` closes the open write buffer, and returns the newest one's number.
  Backlog(Parts parts, std::function<uint64_t()> seal_buffer)
      : parts_(parts),
        seal_buffer_(std::move(seal_buffer)),
        disk_limit_(parts.options, parts.current, parts.editor, parts.cache) {}

  // Of the sealed write buffers and the priority updates. It is not zero until max_disk holds for those.
  [[nodiscard]] uint64_t bytes() const {
    return parts_.current.sealed_bytes() + parts_.priorities.updates_pending() * sizeof(StepMasses::Update) +
           (may_exceed_limit_ ? 1 : 0);
  }
  [[nodiscard]] bool crowded() const;  // enough is waiting to be worth a commit
  [[nodiscard]] bool has_committed_steps() const { return has_committed_steps_; }
  // If the disk is found full, it is then worth sweeping and trying again.
  void note_possible_garbage() { may_have_freed_ = true; }

  CommitSchedule::Load load() override;
  void seal() override;
  void commit() override;
  bool sweep() override;

 private:
  void commit_with_retries();
  void commit_buffers();
  void enforce_disk_limit();
  void sweep_all();

  const Parts parts_;
  const std::function<uint64_t()> seal_buffer_;
  DiskLimit disk_limit_;
  std::atomic<bool> may_exceed_limit_ = false;
  std::atomic<bool> may_have_freed_ = false;
  std::atomic<bool> has_committed_steps_ = false;
  // At the last seal.
  uint64_t last_buffer_ = 0;
  uint64_t updates_made_ = 0;
  SegmentImage image_;
};

}  // namespace replaydb
