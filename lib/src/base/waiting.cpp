#include "base/waiting.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <ctime>
#include <utility>

#include "base/fail.h"
#include "platform/platform.h"
#include "replaydb/store.h"

namespace replaydb {
namespace {

std::atomic<void (*)()> interrupt_check = nullptr;
thread_local bool ignore_interrupts = false;
thread_local int call_mutexes_held = 0;
thread_local double deferred_since = 0;

double read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

}  // namespace

double monotonic_seconds() {
  Scheduler* scheduler = Scheduler::installed();
  return scheduler != nullptr ? scheduler->now() : read_clock(CLOCK_MONOTONIC);
}

double coarse_seconds() {
  Scheduler* scheduler = Scheduler::installed();
  return scheduler != nullptr ? scheduler->now() : platform::coarse_seconds();
}

double unix_seconds() { return read_clock(CLOCK_REALTIME); }

void set_interrupt_check(void (*check)()) { interrupt_check = check; }

void check_interrupt() {
  if constexpr (kChecked)
    invariant(ignore_interrupts || !holds_ranked_mutex(), "no mutex is held while Ctrl-C is checked");
  thread_local double checked_at = 0;
  const auto check = interrupt_check.load();
  if (check == nullptr || ignore_interrupts || coarse_seconds() - checked_at < 0.015) return;
  if (call_mutexes_held > 0) {
    if (deferred_since == 0) deferred_since = coarse_seconds();
    if (coarse_seconds() - deferred_since < 1) return;
  }
  check();
  checked_at = coarse_seconds();
}

void CallMutex::refuse_reentry() const {
  if (owner_.load(std::memory_order_relaxed) == std::this_thread::get_id()) {
    fail<BusyError>(
        "a signal handler called the store while another call was waiting; let the handler raise, or set a "
        "flag");
  }
}

void CallMutex::lock() {
  if constexpr (kChecked) invariant(!holds_ranked_mutex(), "no mutex is held while a call waits");
  schedule_point("a call's mutex");
  if (!mutex_.try_lock()) {
    refuse_reentry();
    poll_until([&] { return mutex_.try_lock(); });
  }
  owner_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  if (call_mutexes_held++ == 0) deferred_since = 0;
}

void CallMutex::unlock() {
  --call_mutexes_held;
  owner_.store({}, std::memory_order_relaxed);
  mutex_.unlock();
}

Uninterruptible::Uninterruptible() : before_(std::exchange(ignore_interrupts, true)) {}
Uninterruptible::~Uninterruptible() { ignore_interrupts = before_; }

bool poll_until(const std::function<bool()>& done, double timeout) {
  const double deadline = monotonic_seconds() + timeout;
  for (int pause_us = 50; !done(); pause_us = std::min(pause_us + pause_us / 2, 2000)) {
    if (monotonic_seconds() >= deadline) return false;
    if (Scheduler* scheduler = Scheduler::installed()) {
      scheduler->pause("polling", nullptr, 1e-6 * pause_us);
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(pause_us));
    }
    check_interrupt();
  }
  return true;
}

std::thread start_thread(const char* name, std::function<void()> body) {
  if (Scheduler* scheduler = Scheduler::installed()) return scheduler->start(name, std::move(body));
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGPROF}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  try {
    std::thread thread([name, body = std::move(body)] {
      platform::name_this_thread(name);
      ignore_interrupts = true;
      body();
    });
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return thread;
  } catch (const std::system_error& error) {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    fail<IoError>("cannot start a thread: {}", error.what());
  }
}

void join_thread(std::thread& thread) {
  if (!thread.joinable()) return;
  if (Scheduler* scheduler = Scheduler::installed()) scheduler->await_end(thread);
  thread.join();
}

}  // namespace replaydb
