#include "write/committer.h"

// The Committer's background thread, and the calls that wait for it.
namespace replaydb {

Committer::Committer(HandleResources& resources, Snapshots& snapshots, Priorities& priorities,
                     FairMutex& appender_mutex, Appender& appender)
    : resources_(resources),
      snapshots_(snapshots),
      priorities_(priorities),
      appender_mutex_(appender_mutex),
      appender_(appender),
      free_list_(resources.index),
      schedule_(resources.options.commit_interval),
      disk_limit_(*this, snapshots) {}

void Committer::start() {
  if (!thread_.joinable()) thread_ = start_thread("replaydb-commit", [this] { run(); });
}

void Committer::stop() {
  {
    const Lock lock(schedule_mutex_);
    stopped_ = true;
  }
  woken_.notify();
  progressed_.notify();
  join_thread(thread_);
}

void Committer::raise_failure() {
  if (stopped_) fail<std::invalid_argument>("store {} is closed", quote(resources_.directory.native()));
  const Lock lock(schedule_mutex_);
  if (failing_ && !std::exchange(failure_reported_, true)) std::rethrow_exception(failure_);
}

void Committer::forget_failure() {
  const Lock lock(schedule_mutex_);
  schedule_.forget_failure();
  failing_ = false;
}

void Committer::note_change() {
  if (has_deadline_) return;
  const Lock lock(schedule_mutex_);
  has_deadline_ = true;
  if (!schedule_.lacks_deadline()) return;
  schedule_.note_change(monotonic_seconds());
  woken_.notify();
}

void Committer::wake() {
  const Lock lock(schedule_mutex_);
  load_changed_ = true;
  woken_.notify();
}

void Committer::note_possible_garbage() {
  may_have_garbage_ = true;
  wake();
}

bool Committer::has_uncommitted() {
  const Lock lock(appender_mutex_);
  return appender_.has_unsealed() || backlog_bytes() > 0;
}

void Committer::flush(double timeout, Failure failure) {
  if (!has_uncommitted()) return;
  commit_mutex_.refuse_reentry();
  const double began = monotonic_seconds();
  Lock lock(schedule_mutex_);
  const uint64_t ticket = schedule_.request_flush();
  const uint64_t failures = failures_;
  woken_.notify();
  for (;; progressed_.wait_interruptibly(schedule_mutex_, began)) {
    if (schedule_.has_flushed(ticket)) return;
    if (failures_ != failures) {
      failure_reported_ |= failure == Failure::is_reported;
      std::rethrow_exception(failure_);
    }
    if (stopped_) break;
    if (monotonic_seconds() - began > timeout)
      fail<TimeoutError>("store {} was not flushed in time", quote(resources_.directory.native()));
  }
  lock.unlock();
  if (!has_uncommitted()) return;
  fail<IoError>("store {} was closed by another thread, which could not flush it",
                quote(resources_.directory.native()));
}

void Committer::wait_for_room(uint64_t limit) {
  if (failing_) flush(kForever, Failure::is_reported);
  if (backlog_bytes() < limit) return;
  wake();
  const double began = monotonic_seconds();
  Lock lock(schedule_mutex_);
  while (backlog_bytes() >= limit && !failing_ && !stopped_)
    progressed_.wait_interruptibly(schedule_mutex_, began);
  lock.unlock();
  check_usable();
}

void Committer::run() {
  while (!stopped_) {
    try {
      perform(next_action());
    } catch (...) {
      const Lock lock(schedule_mutex_);
      if (!failing_) failure_reported_ = false;
      failure_ = std::current_exception();
      ++failures_;
      schedule_.note_failed_commit(monotonic_seconds());
      failing_ = true;
    }
    progressed_.notify();
  }
}

// Returns the next action. For Action::wait, it has already slept.
CommitSchedule::Action Committer::next_action() {
  const CommitSchedule::Load load = measure_load();
  const Lock lock(schedule_mutex_);
  const double now = monotonic_seconds();
  const auto action = schedule_.next_action(now, load);
  failing_ = schedule_.failing();
  // The deadline is cleared before the seal, so that a change which the seal misses sets a new deadline.
  if (action == CommitSchedule::Action::seal) has_deadline_ = false;
  progressed_.notify();
  const bool load_is_old = std::exchange(load_changed_, false);
  if (action == CommitSchedule::Action::wait && !load_is_old && !stopped_)
    woken_.wait(schedule_mutex_, schedule_.wait_until() - now);
  return action;
}

void Committer::perform(CommitSchedule::Action action) {
  if (action == CommitSchedule::Action::seal) seal_backlog();
  if (action == CommitSchedule::Action::commit) commit_backlog();
  if (action != CommitSchedule::Action::sweep) return;
  try {
    if (sweep()) return;
    const Lock lock(schedule_mutex_);
    schedule_.postpone_sweep(monotonic_seconds());
  } catch (const Error&) {
    const Lock lock(schedule_mutex_);
    schedule_.note_failed_sweep(monotonic_seconds());  // no step is at risk, so no caller is told
  }
}

}  // namespace replaydb
