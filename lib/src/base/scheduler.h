#pragma once

#include <atomic>
#include <functional>
#include <limits>
#include <thread>

#include "base/invariant.h"

namespace replaydb {

inline constexpr double kForever = std::numeric_limits<double>::infinity();

// Lets a test decide when each thread runs, and what time it is. Locks, waits, threads and clocks all go
// through the scheduler from any thread, so that a seed repeats a whole run. A release build compiles these
// hooks out.
class Scheduler {
 public:
  // Call this only while no store is open.
  static void install(Scheduler* scheduler) { installed_ = scheduler; }
  static Scheduler* installed() { return kChecked ? installed_.load() : nullptr; }

  virtual ~Scheduler() = default;
  // Lets other threads run. The calling thread goes on once `ready` is true or `seconds` have passed.
  virtual void pause(const char* point, const std::function<bool()>& ready, double seconds) = 0;
  virtual double now() = 0;
  virtual std::thread start(const char* name, std::function<void()> body) = 0;
  virtual void await_end(const std::thread& thread) = 0;

 private:
  static inline std::atomic<Scheduler*> installed_ = nullptr;
};

// Names a place where it matters what other threads do meanwhile.
inline void schedule_point(const char* point) {
  if (Scheduler* scheduler = Scheduler::installed()) scheduler->pause(point, nullptr, 0);
}

}  // namespace replaydb
