#pragma once

#include <exception>

#include "base/file.h"
#include "base/waiting.h"
#include "write/commit_schedule.h"

namespace replaydb {

// The thread that commits for a handle, with the tickets of those who wait for it and its last failure.
// Thread-safe. Its mutex is never held while it works.
class Committer {
 public:
  // What the thread does.
  struct Work {
    virtual ~Work() = default;
    virtual CommitSchedule::Load load() = 0;
    virtual void seal() = 0;
    virtual void commit() = 0;
    virtual bool sweep() = 0;  // returns false if that must wait
  };
  // Whether a failure that a flush raises is raised by the handle's next call as well.
  enum class Failure { is_reported, is_kept };

  // `directory` is for messages.
  Committer(Path directory, double commit_interval)
      : directory_(std::move(directory)), schedule_(commit_interval) {}
  ~Committer() { stop(); }
  Committer(const Committer&) = delete;
  Committer& operator=(const Committer&) = delete;

  // One thread at a time may call these two. `work` must live until stop().
  void start(Work& work);
  void stop();  // for good, after the commit under way
  [[nodiscard]] bool stopped() const { return stopped_; }

  // Begins each call of the handle: throws if it is closed, and once after a failure.
  void check_usable() {
    if (stopped_ || failing_) [[unlikely]]
      raise_trouble();
  }
  [[nodiscard]] bool failing() const { return failing_; }
  void forget_failure();

  void note_change();  // it is committed within the interval
  void wake();         // to look at the load again
  // Waits until all that came before is committed. Throws the failure of that commit, or TimeoutError.
  // Returns false if the committer was stopped first.
  bool flush(double timeout, Failure failure);
  // Also ends when a commit fails. `done` is tried after each commit, and may not take a lock.
  void wait_until(const std::function<bool()>& done);

 private:
  void run(Work& work);
  CommitSchedule::Action next_action(Work& work);
  void perform(Work& work, CommitSchedule::Action action);
  void raise_trouble();

  const Path directory_;
  std::thread thread_;
  Mutex mutex_;
  Condition woken_;
  Condition progressed_;
  CommitSchedule schedule_ GUARDED_BY(mutex_);
  bool load_changed_ GUARDED_BY(mutex_) = false;
  std::exception_ptr failure_ GUARDED_BY(mutex_);
  uint64_t failures_ GUARDED_BY(mutex_) = 0;
  bool failure_reported_ GUARDED_BY(mutex_) = false;
  // These change under the mutex, and are read without it.
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> failing_ = false;
  std::atomic<bool> has_deadline_ = false;
};

}  // namespace replaydb
