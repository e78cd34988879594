#pragma once

#include <cstdint>

#include "base/scheduler.h"

namespace replaydb {

// Decides what the Committer's thread does next. The schedule has no thread, lock or clock of its own; the
// Committer calls it under `schedule_mutex_`.
class CommitSchedule {
 public:
  enum class State {
    idle,      // commits when a backlog builds up, and sweeps when there is garbage
    draining,  // commits until every change from before the last seal is durable
    paused,    // follows a failure; only a flush causes an attempt before the pause is over
  };
  enum class Action { seal, commit, sweep, wait };
  struct Load {
    bool drained = true;   // every change from before the last seal is committed
    bool crowded = false;  // enough is waiting to be worth a commit
    bool has_garbage = false;
    bool callers_waiting = false;  // for the commit lock
  };

  explicit CommitSchedule(double commit_interval) : commit_interval_(commit_interval) {}

  [[nodiscard]] State state() const { return state_; }
  // True from a failed commit until a drain succeeds.
  [[nodiscard]] bool failing() const { return failing_; }

  // Whether note_change() would set a deadline.
  [[nodiscard]] bool lacks_deadline() const { return due_at_ == kForever && commit_interval_ != kForever; }
  void note_change(double now);
  uint64_t request_flush() { return ++flushes_requested_; }  // returns a ticket
  [[nodiscard]] bool has_flushed(uint64_t ticket) const { return flushes_done_ >= ticket; }

  Action next_action(double now, const Load& load);
  [[nodiscard]] double wait_until() const { return wait_until_; }  // after Action::wait

  void note_failed_commit(double now);  // the flush tickets issued so far are never served
  void note_failed_sweep(double now);
  void postpone_sweep(double now);
  void forget_failure() { failing_ = false; }

 private:
  double commit_interval_;
  State state_ = State::idle;
  bool failing_ = false;
  double due_at_ = kForever;
  double paused_until_ = 0;
  double sweep_after_ = 0;
  double wait_until_ = 0;
  uint64_t flushes_requested_ = 0;
  uint64_t flushes_begun_ = 0;
  uint64_t flushes_done_ = 0;
};

}  // namespace replaydb
