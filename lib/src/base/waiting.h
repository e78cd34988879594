#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <limits>
#include <mutex>
#include <thread>

namespace replaydb {

inline constexpr double kForever = std::numeric_limits<double>::infinity();

double monotonic_seconds();
double coarse_seconds();  // monotonic, to a few milliseconds, and cheaper
double unix_seconds();

// Runs the host's check for Ctrl-C. It may take the host's own lock, so never call it with a handle's state
// locked.
void check_interrupt();

// While it lives, this thread's waits ignore Ctrl-C.
class Uninterruptible {
 public:
  Uninterruptible();
  ~Uninterruptible();
  Uninterruptible(const Uninterruptible&) = delete;
  Uninterruptible& operator=(const Uninterruptible&) = delete;

 private:
  bool before_;
};

// For conditions that another process controls. Returns false after `timeout` seconds.
bool poll_until(const std::function<bool()>& done, double timeout = kForever);

template <class Lock, class Predicate>
void wait_interruptibly(std::condition_variable_any& changed, Lock& lock, Predicate done) {
  while (!changed.wait_for(lock, std::chrono::milliseconds(20), done)) {
    lock.unlock();
    check_interrupt();
    lock.lock();
  }
}

// A mutex whose holder may wait for the disk or another process; waiting for it can be interrupted.
// The host's signal handlers may call the store, so they are put off while it is held for under a second, and
// after that their calls get BusyError rather than a deadlock.
class CallMutex {
 public:
  void lock();
  void unlock();
  void refuse_reentry() const;

 private:
  std::mutex mutex_;
  std::atomic<std::thread::id> owner_;
};

// A thread that unlocks and locks again lets a waiting one in first, so a busy trainer cannot starve the
// committer.
class FairMutex {
 public:
  void lock() {
    const std::lock_guard queued(gate_);
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex gate_;
  std::mutex mutex_;
};

// A thread that receives no signals, which belong to the host's threads.
std::thread start_thread(const char* name, std::function<void()> body);

}  // namespace replaydb
