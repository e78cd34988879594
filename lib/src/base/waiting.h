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

// Runs the check for Ctrl-C that the host program, such as Python, has installed. The check may take the
// host's own lock, so never call this with a Mutex held.
void check_interrupt();

// While an Uninterruptible exists, its thread's waits ignore Ctrl-C.
class Uninterruptible {
 public:
  Uninterruptible();
  ~Uninterruptible();
  Uninterruptible(const Uninterruptible&) = delete;
  Uninterruptible& operator=(const Uninterruptible&) = delete;

 private:
  bool before_;
};

// Polls `done`, for conditions that another process controls. Returns false after `timeout` seconds.
bool poll_until(const std::function<bool()>& done, double timeout = kForever);

// A mutex whose holder may wait for the disk or another process, so Ctrl-C can end a wait for the mutex. The
// host's signal handlers may call the store. They are therefore deferred for up to a second while the thread
// holds a CallMutex. After that they run, and a call that needs the mutex gets BusyError rather than a
// deadlock.
class CAPABILITY CallMutex {
 public:
  void lock() ACQUIRE();
  void unlock() RELEASE();
  // Throws BusyError if the calling thread already holds this mutex.
  void refuse_reentry() const;

 private:
  std::mutex mutex_;
  std::atomic<std::thread::id> owner_;
};

// Starts a thread that blocks asynchronous signals, since those belong to the host's threads.
std::thread start_thread(const char* name, std::function<void()> body);
void join_thread(std::thread& thread);  // does nothing if the thread was never started

}  // namespace replaydb
