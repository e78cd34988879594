#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace replaydb::platform {

// Reading a mapped file raises SIGBUS if the file was truncated, or if the disk fails. While a guard lives,
// such a fault turns its whole range into zeros, and the read goes on. Any other SIGBUS goes to the handler
// that the program had installed. A forked child inherits neither the range nor the guard. Thread-safe.
class SigbusGuard {
 public:
  // Half of the kernel's usual limit on a process's mappings, so that the program keeps enough for itself.
  static constexpr size_t kMaxRanges = 32768;

  // The range must be whole pages. Throws std::bad_alloc if kMaxRanges are guarded already.
  SigbusGuard(std::byte* pages, size_t size);
  ~SigbusGuard();
  SigbusGuard(const SigbusGuard&) = delete;
  SigbusGuard& operator=(const SigbusGuard&) = delete;

  // If this is false after a read, the bytes that were read are the file's.
  [[nodiscard]] bool has_faulted() const {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    return range_.has_faulted;
  }

  // Puts the guards' handler back in front of any that the program has installed since, as Python's
  // faulthandler and PyTorch's workers do. Call this before each run of reads. It asks the kernel at most
  // once in a tick of the clock.
  static void renew_handler();

  // A place in the table that the handler searches.
  struct Range {
    std::atomic<std::byte*> pages;  // null if the place is free
    std::atomic<size_t> size;
    std::atomic<bool> has_faulted;
  };

 private:
  Range& range_;
};

}  // namespace replaydb::platform
