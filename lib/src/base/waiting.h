#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "base/mutex.h"

// Clocks, threads, and waits that Ctrl-C can end. Any thread may call these.
namespace replaydb {

double monotonic_seconds();
double coarse_seconds();  // monotonic, to a few milliseconds, and cheaper
double unix_seconds();

// Runs the host's check for Ctrl-C. It may take the host's own lock, so never call it with a Mutex
// held.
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

// A mutex whose holder may wait for the disk or another process; waiting for it can be interrupted.
// The host's signal handlers may call the store, so they are put off while it is held for under a second, and
// after that their calls get BusyError rather than a deadlock.
class CAPABILITY CallMutex {
 public:
  void lock() ACQUIRE();
  void unlock() RELEASE();
  void refuse_reentry() const;

 private:
  std::mutex mutex_;
  std::atomic<std::thread::id> owner_;
};

// A thread that receives no signals, which belong to the host's threads.
std::thread start_thread(const char* name, std::function<void()> body);
void join_thread(std::thread& thread);  // if it was started

}  // namespace replaydb
