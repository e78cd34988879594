#include "write/sigterm.h"

#include <semaphore.h>
#include <unistd.h>

#include <csignal>
#include <ctime>

#include "write/all_writers.h"
#include "write/writer.h"

namespace replaydb {
namespace {

constexpr double kSigtermCommitSeconds = 10;
// The handler holds its thread up for this long, so that the program does nothing more after the signal. The
// handler must return in the end, since its thread may have a lock that the commit needs.
constexpr int kHoldMilliseconds = 500;
// A program that sets a handler for a while, and then SIG_DFL again, silently removes on_sigterm(). The
// handler is therefore installed again at this interval.
constexpr long kReinstallNanoseconds = 100'000'000;

// The thread that commits for the signal handler, which may take no lock itself.
struct SigtermThread {
  SigtermThread() { sem_init(&woken, 0, 0); }

  const pid_t process = getpid();
  sem_t woken{};
  std::atomic<bool> running = false;
  std::atomic<bool> must_commit = false;
  std::atomic<bool> must_die = false;
  Mutex mutex{LockRank::unranked};
  int guards GUARDED_BY(mutex) = 0;
  std::thread thread GUARDED_BY(mutex);
};

// The object is never destroyed, since a signal may come at any time. A forked child makes its own.
std::atomic<SigtermThread*> newest_sigterm_thread = nullptr;

SigtermThread* sigterm_thread() {
  SigtermThread* newest = newest_sigterm_thread;
  return newest != nullptr && newest->process == getpid() ? newest : nullptr;
}

using SignalHandler = void (*)(int);

SignalHandler sigterm_handler() {
  struct sigaction current {};
  sigaction(SIGTERM, nullptr, &current);
  return current.sa_handler;
}

void replace_sigterm_handler(SignalHandler expected, SignalHandler wanted) {
  if (sigterm_handler() != expected) return;
  struct sigaction action {};
  struct sigaction replaced {};
  action.sa_handler = wanted;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  sigaction(SIGTERM, &action, &replaced);
  // The program may have set a handler since the check above, and then keeps that handler.
  if (replaced.sa_handler != expected) sigaction(SIGTERM, &replaced, nullptr);
}

[[noreturn]] void die_of_sigterm() {
  std::signal(SIGTERM, SIG_DFL);
  sigset_t only{};
  sigemptyset(&only);
  sigaddset(&only, SIGTERM);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(SIGTERM);
  _exit(128 + SIGTERM);  // the kernel drops the signal for a container's first process
}

void on_sigterm(int /*signal*/) {
  const int saved_errno = errno;
  // A handler that was installed later may call on_sigterm() in turn, and then decides itself whether the
  // process ends.
  const bool is_fatal = sigterm_handler() == on_sigterm;
  SigtermThread* helper = sigterm_thread();
  if (helper != nullptr) {
    if (is_fatal) helper->must_die = true;
    helper->must_commit = true;
    sem_post(&helper->woken);
  }
  const bool has_helper = helper != nullptr && helper->running;
  if (is_fatal && !has_helper) die_of_sigterm();
  const timespec pause{0, 10'000'000};
  for (int held = 0; has_helper && helper->must_commit && held < kHoldMilliseconds; held += 10)
    nanosleep(&pause, nullptr);
  errno = saved_errno;
}

// Each Writer gets a thread, so that a Writer on a hung disk holds up neither the others nor the caller.
void visit_writers_within(double seconds, void (*visit)(Writer&)) {
  const auto unfinished = std::make_shared<std::atomic<int>>(0);
  for (auto& writer : all_writers()) {
    ++*unfinished;
    start_thread("replaydb-term", [writer = std::move(writer), unfinished, visit] {
      try {
        visit(*writer);
      } catch (const std::exception& error) {
        if (sigterm_thread()->must_die) writer->report_loss(error);
      }
      --*unfinished;
      SigtermGuard::yield_to_signal();  // the Writer may be locked for good, and must not be destroyed
    }).detach();
  }
  poll_until([&] { return *unfinished == 0; }, seconds);
}

void commit_for_sigterm(bool must_die) {
  try {
    if (!must_die)
      return visit_writers_within(kSigtermCommitSeconds,
                                  [](Writer& writer) { writer.flush_quietly(kForever); });
    visit_writers_within(kSigtermCommitSeconds, [](Writer& writer) { writer.flush_and_block(); });
    // A Writer that still has changes times out at once, which reports the loss.
    visit_writers_within(1, [](Writer& writer) { writer.flush_quietly(0); });
  } catch (const std::exception&) {
    return;  // no thread could be started, and the signal must take effect all the same
  }
}

void await_sigterm(SigtermThread& helper) {
  for (bool running = true; running;) {
    timespec until{};
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += kReinstallNanoseconds;
    until.tv_sec += until.tv_nsec / 1'000'000'000;
    until.tv_nsec %= 1'000'000'000;
    sem_timedwait(&helper.woken, &until);
    // `running` is read first, so that no request is missed from a handler that saw this thread running.
    running = helper.running;
    const bool must_die = helper.must_die;
    if (must_die || helper.must_commit) {
      commit_for_sigterm(must_die);
      if (must_die) die_of_sigterm();
      helper.must_commit = false;
    }
    if (running) replace_sigterm_handler(SIG_DFL, on_sigterm);
  }
}

}  // namespace

SigtermGuard::SigtermGuard() {
  if (Scheduler::installed() != nullptr) return;
  yield_to_signal();
  if (SigtermThread* inherited = newest_sigterm_thread; sigterm_thread() == nullptr) {
    auto made = std::make_unique<SigtermThread>();
    if (newest_sigterm_thread.compare_exchange_strong(inherited, made.get())) std::ignore = made.release();
  }
  SigtermThread& helper = *sigterm_thread();
  const Lock lock(helper.mutex);
  if (helper.guards == 0) {
    helper.running = true;
    try {
      helper.thread = start_thread("replaydb-term", [&helper] { await_sigterm(helper); });
    } catch (...) {
      helper.running = false;
      throw;
    }
  }
  ++helper.guards;
  replace_sigterm_handler(SIG_DFL, on_sigterm);
}

SigtermGuard::~SigtermGuard() {
  SigtermThread* helper = sigterm_thread();
  if (Scheduler::installed() != nullptr || helper == nullptr) return;
  const Lock lock(helper->mutex);
  if (--helper->guards > 0) return;
  helper->running = false;
  sem_post(&helper->woken);
  helper->thread.join();
  replace_sigterm_handler(on_sigterm, SIG_DFL);
}

void SigtermGuard::yield_to_signal() {
  const SigtermThread* helper = sigterm_thread();
  while (helper != nullptr && helper->must_die) pause();
}

}  // namespace replaydb
