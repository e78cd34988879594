#include "write/committer.h"

namespace replaydb {

void Committer::start(Work& work) {
  if (!thread_.joinable()) thread_ = start_thread("replaydb-commit", [this, &work] { run(work); });
}

void Committer::stop() {
  {
    const Lock lock(mutex_);
    stopped_ = true;
  }
  woken_.notify();
  progressed_.notify();
  join_thread(thread_);
}

void Committer::raise_trouble() {
  if (stopped_) fail<std::invalid_argument>("store {} is closed", quote(directory_.native()));
  const Lock lock(mutex_);
  if (failing_ && !std::exchange(failure_reported_, true)) std::rethrow_exception(failure_);
}

void Committer::forget_failure() {
  const Lock lock(mutex_);
  schedule_.forget_failure();
  failing_ = false;
}

void Committer::note_change() {
  if (has_deadline_) return;
  const Lock lock(mutex_);
  has_deadline_ = true;
  if (!schedule_.lacks_deadline()) return;
  schedule_.note_change(monotonic_seconds());
  woken_.notify();
}

void Committer::wake() {
  const Lock lock(mutex_);
  load_changed_ = true;
  woken_.notify();
}

bool Committer::flush(double timeout, Failure failure) {
  const double began = monotonic_seconds();
  const Lock lock(mutex_);
  const uint64_t ticket = schedule_.request_flush();
  const uint64_t failures = failures_;
  woken_.notify();
  while (!schedule_.has_flushed(ticket)) {
    if (failures_ != failures) {
      failure_reported_ |= failure == Failure::is_reported;
      std::rethrow_exception(failure_);
    }
    if (stopped_) return false;
    if (monotonic_seconds() - began > timeout)
      fail<TimeoutError>("store {} was not flushed in time", quote(directory_.native()));
    progressed_.wait_interruptibly(mutex_, began);
  }
  return true;
}

void Committer::wait_until(const std::function<bool()>& done) {
  const double began = monotonic_seconds();
  const Lock lock(mutex_);
  while (!done() && !failing_ && !stopped_) progressed_.wait_interruptibly(mutex_, began);
}

void Committer::run(Work& work) {
  while (!stopped_) {
    try {
      perform(work, next_action(work));
    } catch (...) {
      const Lock lock(mutex_);
      if (!failing_) failure_reported_ = false;
      failure_ = std::current_exception();
      ++failures_;
      schedule_.note_failed_commit(monotonic_seconds());
      failing_ = true;
    }
    progressed_.notify();
  }
}

// If that is to wait, it has waited.
CommitSchedule::Action Committer::next_action(Work& work) {
  const CommitSchedule::Load load = work.load();
  const Lock lock(mutex_);
  const double now = monotonic_seconds();
  const auto action = schedule_.next_action(now, load);
  failing_ = schedule_.failing();
  // Before the seal, so that a change which the seal misses sets a new one.
  if (action == CommitSchedule::Action::seal) has_deadline_ = false;
  progressed_.notify();
  const bool load_is_old = std::exchange(load_changed_, false);
  if (action == CommitSchedule::Action::wait && !load_is_old && !stopped_)
    woken_.wait(mutex_, schedule_.wait_until() - now);
  return action;
}

void Committer::perform(Work& work, CommitSchedule::Action action) {
  if (action == CommitSchedule::Action::seal) work.seal();
  if (action == CommitSchedule::Action::commit) work.commit();
  if (action != CommitSchedule::Action::sweep) return;
  try {
    if (work.sweep()) return;
    const Lock lock(mutex_);
    schedule_.put_off_sweeping(monotonic_seconds());
  } catch (const Error&) {
    const Lock lock(mutex_);
    schedule_.note_failed_sweep(monotonic_seconds());  // no step is at risk, so no caller hears of it
  }
}

}  // namespace replaydb
