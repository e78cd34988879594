#include "base/mutex.h"

#include <algorithm>

#include "base/waiting.h"

namespace replaydb {
namespace {

thread_local unsigned held_ranks = 0;

unsigned rank_bit(LockRank rank) {
  return rank == LockRank::unranked ? 0 : 1U << static_cast<unsigned>(rank);
}

}  // namespace

bool holds_ranked_mutex() { return held_ranks != 0; }

void Mutex::lock_checked() {
  invariant(rank_ == LockRank::unranked || held_ranks < rank_bit(rank_), "locks are taken in their order");
  if (Scheduler* scheduler = Scheduler::installed())
    scheduler->pause("a mutex", [&] { return !held_; }, kForever);
  mutex_.lock();
  held_ = true;
  held_ranks |= rank_bit(rank_);
}

void Mutex::note_unlock() {
  held_ = false;
  held_ranks &= ~rank_bit(rank_);
}

void Condition::wait(Mutex& mutex, double seconds) {
  if (Scheduler* scheduler = Scheduler::installed()) {
    const uint64_t before = notices_;
    mutex.unlock();
    scheduler->pause("a condition", [&] { return notices_ != before; }, seconds);
    mutex.lock();
    return;
  }
  std::unique_lock native(mutex.mutex_, std::adopt_lock);
  changed_.wait_for(native, std::chrono::duration<double>(std::min(seconds, 3600.0)));
  native.release();
}

void Condition::wait_interruptibly(Mutex& mutex, double began) {
  constexpr double kRoundSeconds = 0.02;
  wait(mutex, kRoundSeconds);
  if (monotonic_seconds() - began < kRoundSeconds) return;
  mutex.unlock();
  try {
    check_interrupt();
  } catch (...) {
    mutex.lock();
    throw;
  }
  mutex.lock();
}

}  // namespace replaydb
