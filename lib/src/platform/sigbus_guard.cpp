#include "platform/sigbus_guard.h"

#include <pthread.h>
#include <sys/mman.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <new>
#include <span>

#include "platform/platform.h"

namespace replaydb::platform {
namespace {

using Range = SigbusGuard::Range;
static_assert(std::atomic<size_t>::is_always_lock_free, "a signal handler cannot take a lock");

std::array<Range, SigbusGuard::kMaxRanges> guarded_ranges;
std::atomic<size_t> ranges_ever_used = 0;
std::atomic<size_t> ranges_in_use = 0;    // spares a search of a full table
std::atomic<size_t> next_free_range = 0;  // only a hint
std::atomic<double> handler_checked_at = 0;
// The handler may be reading an earlier action at any time, so none is ever freed.
std::atomic<const struct sigaction*> replaced_action = nullptr;

std::span<Range> used_ranges() { return std::span(guarded_ranges).first(ranges_ever_used); }

bool cover_with_zeros(const std::byte* address) {
  for (Range& range : used_ranges()) {
    std::byte* pages = range.pages;
    const size_t size = range.size;
    // The second look at `pages` notices if another thread has given the place to another range meanwhile.
    if (pages == nullptr || address < pages || address >= pages + size || range.pages != pages) continue;
    range.has_faulted = true;
    if (mmap(pages, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) break;
    keep_from_children(pages, size);
    return true;
  }
  return false;
}

// A handler that has been disabled just returns, and the same access then faults again for ever.
bool keeps_faulting(const void* address) {
  constexpr int kMostRepeats = 1000;
  static std::atomic<const void*> last_address = nullptr;
  static std::atomic<int> repeats = 0;
  if (last_address.exchange(address) != address) repeats = 0;
  return ++repeats > kMostRepeats;
}

void pass_sigbus_on(siginfo_t* info, void* context, bool is_fault) {
  const struct sigaction& replaced = *replaced_action;
  if (replaced.sa_handler == SIG_IGN && !is_fault) return;
  if (replaced.sa_handler == SIG_DFL || replaced.sa_handler == SIG_IGN ||
      (is_fault && keeps_faulting(info->si_addr))) {
    raise(SIGBUS);
  } else if ((replaced.sa_flags & SA_SIGINFO) != 0) {
    replaced.sa_sigaction(SIGBUS, info, context);
  } else {
    replaced.sa_handler(SIGBUS);
  }
}

void on_sigbus(int /*number*/, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const bool is_fault = info->si_code > 0;  // and not sent by a process
  if (!is_fault || !cover_with_zeros(static_cast<const std::byte*>(info->si_addr))) {
    pass_sigbus_on(info, context, is_fault);
    // Whoever raises the signal again means to end the process, so it must not come back here.
    sigset_t pending;
    struct sigaction current {};
    sigpending(&pending);
    sigaction(SIGBUS, nullptr, &current);
    if (sigismember(&pending, SIGBUS) == 1 && current.sa_sigaction == on_sigbus) signal(SIGBUS, SIG_DFL);
  }
  errno = saved_errno;
}

void install_sigbus_handler() {
  struct sigaction current {};
  sigaction(SIGBUS, nullptr, &current);
  if (current.sa_sigaction == on_sigbus && (current.sa_flags & SA_SIGINFO) != 0) return;
  const struct sigaction* known = replaced_action;
  if (current.sa_sigaction != on_sigbus && (known == nullptr || known->sa_handler != current.sa_handler))
    replaced_action = new struct sigaction(current);
  struct sigaction action {};
  action.sa_sigaction = on_sigbus;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
  sigaction(SIGBUS, &action, nullptr);
}

void free_range(Range& range) {
  range.size = 0;
  if (range.pages.exchange(nullptr) != nullptr) --ranges_in_use;
  next_free_range = &range - guarded_ranges.data();
}

Range& claim_range(std::byte* pages) {
  static const bool is_freed_in_children = pthread_atfork(nullptr, nullptr, [] {
                                             for (Range& range : used_ranges()) free_range(range);
                                             ranges_in_use = 0;
                                           }) == 0;
  for (bool has_searched = false;
       is_freed_in_children && !has_searched && ranges_in_use < guarded_ranges.size();) {
    size_t used = ranges_ever_used;
    for (size_t i = 0, first = next_free_range; i < used; ++i) {
      Range& range = guarded_ranges[(first + i) % used];
      std::byte* none = nullptr;
      if (range.pages != nullptr || !range.pages.compare_exchange_strong(none, pages)) continue;
      ++ranges_in_use;
      next_free_range = (first + i + 1) % used;
      return range;
    }
    // Growing by many places at a time keeps the failed searches rare.
    has_searched = used == guarded_ranges.size();
    if (!has_searched && ranges_ever_used.compare_exchange_strong(used, used + 256)) next_free_range = used;
  }
  throw std::bad_alloc();
}

}  // namespace

SigbusGuard::SigbusGuard(std::byte* pages, size_t size) : range_(claim_range(pages)) {
  range_.has_faulted = false;
  range_.size = size;
  keep_from_children(pages, size);
  install_sigbus_handler();
}

SigbusGuard::~SigbusGuard() { free_range(range_); }

void SigbusGuard::renew_handler() {
  const double now = coarse_seconds();
  if (handler_checked_at.load(std::memory_order_relaxed) == now) return;
  install_sigbus_handler();
  handler_checked_at = now;
}

}  // namespace replaydb::platform
