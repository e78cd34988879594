#pragma once

#include <exception>

#include "lmdb/edit.h"
#include "priority/priorities.h"
#include "shared/heartbeat.h"
#include "write/append_commit.h"
#include "write/appender.h"
#include "write/commit_schedule.h"
#include "write/disk_limit.h"

namespace replaydb {

// Makes all of a handle's commits, and owns its right to write, its commit lock and its background thread.
// The handle's Writer owns the Committer. Thread-safe, unless a method says otherwise.
//
// committer_lock.cpp has the right to write and the commit lock, under which any thread may commit an Edit.
// committer.cpp has the background thread, and the flushes that wait for that thread.
// committer_work.cpp has the thread's work on the backlog of sealed write buffers and priority updates.
class Committer {
 public:
  // `snapshot` has the root that the edit starts from.
  using Change = std::function<void(Edit& edit, const Snapshot& snapshot)>;
  // Whether a commit on a full disk may release the store's reserve file, which is spare space for deleting
  // values.
  enum class SpareSpace { may_use, keep };
  // Whether a failure that a flush raises counts as reported, or is raised by the handle's next call as well.
  enum class Failure { is_reported, is_kept };

  // Holds the commit lock, between the handle's threads and then between processes, for one commit at most.
  class CommitScope {
   public:
    // Throws BusyError after `timeout` seconds, or by default after the handle's busy_timeout.
    explicit CommitScope(Committer& committer, std::optional<double> timeout = {});

    // The newest snapshot, which the commit starts from.
    [[nodiscard]] const Snapshot& snapshot() const { return *snapshot_; }
    // `on_durable` runs as soon as the change is durable, and may not throw.
    void commit(const Change& change, SpareSpace spare_space, const std::function<void()>& on_durable = {});

   private:
    // Returns whether the commit began a new generation.
    [[nodiscard]] bool try_commit(const Change& change);

    Committer& committer_;
    std::unique_lock<CallMutex> among_threads_;
    CommitLock among_processes_;
    Snapshots::OwnCommit own_commit_;
    const SnapshotRef snapshot_;
  };

  // The arguments must outlive the Committer. The background thread locks the appender to seal the open write
  // buffer.
  Committer(HandleResources& resources, Snapshots& snapshots, Priorities& priorities,
            FairMutex& appender_mutex, Appender& appender);
  ~Committer() { stop(); }
  Committer(const Committer&) = delete;
  Committer& operator=(const Committer&) = delete;

  // One thread at a time may call these four methods, in this order. Nothing can be committed before claim().
  void claim();   // takes the right to write, and checks that the file is fit for writing
  void start();   // starts the background thread, unless it is running
  void stop();    // ends the thread for good, after the commit under way
  void resign();  // unlocks at once, since a draw under way may keep the handle alive for a while
  [[nodiscard]] bool stopped() const { return stopped_; }
  [[nodiscard]] const WriterSlot& slot() const { return slot_; }
  // Throws BusyError if another process has the right to write.
  void check_alone() const;

  // Throws if the handle is closed, and once after a background commit has failed.
  void check_usable() {
    if (stopped_ || failing_) [[unlikely]]
      raise_failure();
  }
  void forget_failure();

  void note_change();  // makes sure that a commit follows within the commit interval
  void wake();         // makes the background thread look at the backlog again
  // Call this after a change that may have left garbage. A commit that finds the disk full then sweeps and
  // tries again.
  void note_possible_garbage();
  // Whether enough is waiting to be worth a commit before the interval is over.
  [[nodiscard]] bool is_crowded() const;
  [[nodiscard]] bool has_committed_steps() const { return has_committed_steps_; }
  // Waits until all earlier changes are committed. Throws the failure of that commit, or TimeoutError.
  void flush(double timeout, Failure failure);
  // Waits until the backlog has fewer than `limit` bytes. Throws if commits fail.
  void wait_for_room(uint64_t limit);

 private:
  std::unique_lock<CallMutex> lock_among_threads();

  void run();
  CommitSchedule::Action next_action();
  void perform(CommitSchedule::Action action);
  void raise_failure();
  [[nodiscard]] bool has_uncommitted();

  [[nodiscard]] uint64_t backlog_bytes() const;
  [[nodiscard]] CommitSchedule::Load measure_load() const;
  uint64_t seal_buffer();
  void seal_backlog();
  void commit_backlog();
  void commit_with_retries();
  void commit_buffers();
  bool sweep();
  void sweep_all();

  HandleResources& resources_;
  Snapshots& snapshots_;
  Priorities& priorities_;
  FairMutex& appender_mutex_;
  Appender& appender_ GUARDED_BY(appender_mutex_);

  // The right to write.
  WriterSlot slot_;
  std::unique_ptr<Heartbeat> heartbeat_;

  // The commit lock between threads, and what only its holder uses.
  CallMutex commit_mutex_;
  std::atomic<int> commit_waiters_ = 0;
  GarbageCollector collector_;
  FreeListCheck free_list_;
  bool is_slot_committed_ = false;

  // The background thread's schedule and its last failure. This mutex is never held during a commit.
  Mutex schedule_mutex_;
  Condition woken_;
  Condition progressed_;
  CommitSchedule schedule_ GUARDED_BY(schedule_mutex_);
  bool load_changed_ GUARDED_BY(schedule_mutex_) = false;
  std::exception_ptr failure_ GUARDED_BY(schedule_mutex_);
  uint64_t failures_ GUARDED_BY(schedule_mutex_) = 0;
  bool failure_reported_ GUARDED_BY(schedule_mutex_) = false;
  // These three flags change under `schedule_mutex_`, and are read without it.
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> failing_ = false;
  std::atomic<bool> has_deadline_ = false;

  // The background thread, and the state of its work.
  std::thread thread_;
  uint64_t last_sealed_buffer_ = 0;
  uint64_t updates_at_last_seal_ = 0;
  SegmentImage image_;
  DiskLimit disk_limit_;
  std::atomic<bool> may_exceed_max_disk_ = false;
  std::atomic<bool> may_have_garbage_ = false;
  std::atomic<bool> has_committed_steps_ = false;
};

}  // namespace replaydb
