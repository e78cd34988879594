#include "write/commit_schedule.h"

#include <algorithm>

namespace replaydb {
namespace {

constexpr double kPauseSeconds = 1;
constexpr double kSweepDelaySeconds = 0.2;
constexpr double kSweepPollSeconds = 0.01;

}  // namespace

void CommitSchedule::note_change(double now) {
  // The deadline is a little early, so that the commit is done within the interval.
  if (lacks_deadline()) due_at_ = now + 0.9 * commit_interval_;
}

CommitSchedule::Action CommitSchedule::next_action(double now, const Load& load) {
  if (state_ == State::draining) {
    if (!load.drained) return Action::commit;
    flushes_done_ = flushes_begun_;
    failing_ = false;
    state_ = State::idle;
  }
  if (state_ == State::paused && now >= paused_until_) state_ = State::idle;
  if (flushes_requested_ > flushes_begun_ || (state_ == State::idle && now >= due_at_)) {
    flushes_begun_ = flushes_requested_;
    due_at_ = kForever;
    state_ = State::draining;
    return Action::seal;
  }
  if (state_ == State::paused) {
    wait_until_ = paused_until_;
    return Action::wait;
  }
  if (load.crowded) return Action::commit;
  if (load.has_garbage && !load.callers_waiting && now >= sweep_after_) return Action::sweep;
  wait_until_ = std::min(due_at_, load.has_garbage ? now + kSweepPollSeconds : kForever);
  return Action::wait;
}

void CommitSchedule::note_failed_commit(double now) {
  note_failed_sweep(now);
  failing_ = true;
  flushes_begun_ = flushes_requested_;
  due_at_ = paused_until_;
}

void CommitSchedule::note_failed_sweep(double now) {
  state_ = State::paused;
  paused_until_ = now + kPauseSeconds;
}

void CommitSchedule::postpone_sweep(double now) { sweep_after_ = now + kSweepDelaySeconds; }

}  // namespace replaydb
