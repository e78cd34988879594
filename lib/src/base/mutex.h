#pragma once

#include <condition_variable>
#include <mutex>

#include "base/scheduler.h"

// The locks between threads. Clang checks these annotations in CI, and checked builds the order of the locks.
#ifdef __clang__
#define THREAD_SAFETY(annotation) __attribute__((annotation))
#else
#define THREAD_SAFETY(annotation)
#endif
#define CAPABILITY THREAD_SAFETY(capability("mutex"))
#define SCOPED_CAPABILITY THREAD_SAFETY(scoped_lockable)
#define GUARDED_BY(mutex) THREAD_SAFETY(guarded_by(mutex))
#define RETURN_CAPABILITY(mutex) THREAD_SAFETY(lock_returned(mutex))
#define REQUIRES(...) THREAD_SAFETY(requires_capability(__VA_ARGS__))
#define ACQUIRE(...) THREAD_SAFETY(acquire_capability(__VA_ARGS__))
#define RELEASE(...) THREAD_SAFETY(release_capability(__VA_ARGS__))
#define UNCHECKED_LOCKS THREAD_SAFETY(no_thread_safety_analysis)

namespace replaydb {

// A thread may only take a mutex that comes later here than all that it holds. Before all of them come the
// CallMutexes: an iterator's, then a Writer's, then the commit lock.
enum class LockRank : unsigned { unranked, appender, priorities, loader, generation, snapshot, leaf };

// In checked builds.
bool holds_ranked_mutex();

// For state in memory. Its holder never waits for another process, and never checks for Ctrl-C.
class CAPABILITY Mutex {
 public:
  explicit Mutex(LockRank rank = LockRank::leaf) : rank_(rank) {}

  void lock() ACQUIRE() {
    if constexpr (kChecked) return lock_checked();
    mutex_.lock();
  }
  void unlock() RELEASE() {
    if constexpr (kChecked) note_unlock();
    mutex_.unlock();
  }

 private:
  friend class Condition;
  void lock_checked();
  void note_unlock();

  std::mutex mutex_;
  const LockRank rank_;
  std::atomic<bool> held_ = false;  // in checked builds
};

// A thread that unlocks and locks again lets a waiting one in first, so a busy trainer cannot starve the
// committer.
class CAPABILITY FairMutex {
 public:
  explicit FairMutex(LockRank rank) : mutex_(rank) {}

  void lock() ACQUIRE() UNCHECKED_LOCKS {
    const std::lock_guard queued(gate_);
    mutex_.lock();
  }
  void unlock() RELEASE() UNCHECKED_LOCKS { mutex_.unlock(); }

 private:
  Mutex gate_{LockRank::unranked};
  Mutex mutex_;
};

template <class M>
class SCOPED_CAPABILITY Lock {
 public:
  explicit Lock(M& mutex) ACQUIRE(mutex) : lock_(mutex) {}
  ~Lock() RELEASE() {}  // NOLINT(modernize-use-equals-default): an annotation needs a body
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

  void lock() ACQUIRE() { lock_.lock(); }
  void unlock() RELEASE() { lock_.unlock(); }

 private:
  std::unique_lock<M> lock_;
};

class Condition {
 public:
  // It may also end early.
  void wait(Mutex& mutex, double seconds = kForever) REQUIRES(mutex);
  // One round of a wait that `began` at that time. Once that is long, it checks for Ctrl-C without the mutex.
  void wait_interruptibly(Mutex& mutex, double began) REQUIRES(mutex) UNCHECKED_LOCKS;

  void notify() {
    if constexpr (kChecked) ++notices_;
    changed_.notify_all();
  }

 private:
  std::condition_variable changed_;
  std::atomic<uint64_t> notices_ = 0;
};

}  // namespace replaydb
