#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

struct io_uring;

namespace replaydb::platform {

struct RangeRead {
  uint64_t offset = 0;
  std::byte* out = nullptr;
  uint32_t size = 0;
  uint32_t done = 0;  // how many of its bytes were read
};

// Reads many ranges of a file with one system call. It owns an io_uring, which a forked child may not use.
// Only one thread at a time may call it.
class ReadRing {
 public:
  // Returns null where the kernel refuses io_uring, as in many containers, or if this process already has its
  // limit of rings.
  static std::unique_ptr<ReadRing> open();
  // Returns whether the file can be read without blocking. Where it cannot, as on overlayfs and tmpfs, a ring
  // hands each read to a kernel thread, and pread is faster.
  static bool suits(int descriptor);

  ~ReadRing();
  ReadRing(const ReadRing&) = delete;
  ReadRing& operator=(const ReadRing&) = delete;

  enum class Outcome { ready, waited, broken };  // a broken ring must not be used again
  // Any read may come back short, so check its `done`. No read is in flight once this call returns.
  [[nodiscard]] Outcome read(int descriptor, std::span<RangeRead> reads);

 private:
  explicit ReadRing(std::unique_ptr<io_uring> ring);
  void collect(std::span<RangeRead> reads, unsigned count);

  std::unique_ptr<io_uring> ring_;
};

}  // namespace replaydb::platform
