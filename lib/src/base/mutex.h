#pragma once

#include <condition_variable>
#include <mutex>

#include "base/scheduler.h"

// The locks between the threads of a process. In CI, Clang checks the annotations. Checked builds also check
// the order of the locks at run time.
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

// The order of the locks. A thread may only take a lock that comes later than all the locks that it holds.
//
// The CallMutexes (base/waiting.h) come first. Their order is not checked:
// - Prefetcher::consumer_, for a call on an iterator of batches
// - FilteredSteps::mutex_, for a call on a View
// - Writer::calls_; a clear or a restore takes those of all the process's handles on the store, oldest first
// - Committer::commit_mutex_, and then the commit lock between processes (Locks::lock_commit())
// Sender::calls_ and Assembler::calls_ are the CallMutexes of a remote handle, which has no local store.
//
// The ranked mutexes follow:
// - appender: Writer::appender_mutex_
// - priorities: Priorities::mutex_
// - loader: Snapshots::loader_mutex_
// - generation: OpenStore::generation_gate_
// - snapshot: Snapshots::current_mutex_
// - innermost: the default, for short locks under which no ranked mutex is taken. Cache, WriteBuffer,
//   ReaderPool, SharedIndex, Seeds, TileSet and ShardedDraw have such locks, and so do the Committer's
//   schedule and the largest priority.
//
// Unranked mutexes are exempt from the check: Handle::mutex_, Prefetcher::mutex_, the gate of a FairMutex,
// and those of the process-wide Handles (taken before Handle::mutex_), WriterList, OpenStores and
// SigtermThread. So are the plain std::mutexes that Mix, ThreadPool, Heartbeat, Writeback, PagePool and the
// list of open lock files use within themselves.
enum class LockRank : unsigned { unranked, appender, priorities, loader, generation, snapshot, innermost };

// Whether this thread holds a ranked mutex. Only checked builds keep track; others return false.
bool holds_ranked_mutex();

// A mutex for state in memory. Its holder never checks for Ctrl-C, and so waits for another process only
// for a bounded moment, as SharedIndex does for the limiter's counts.
class CAPABILITY Mutex {
 public:
  explicit Mutex(LockRank rank = LockRank::innermost) : rank_(rank) {}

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

// A mutex that lets a waiting thread in before the last holder can lock it again, so that a busy trainer
// cannot starve the committer.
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
  // Waits for notify() or the timeout, but may also return early.
  void wait(Mutex& mutex, double seconds = kForever) REQUIRES(mutex);
  // One short round of a wait that started at the time `began`. Once the wait has lasted a full round, each
  // call also checks for Ctrl-C, with the mutex unlocked.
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
