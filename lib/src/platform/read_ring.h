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
// One thread at a time.
class ReadRing {
 public:
  // Null where the kernel refuses, as in many containers, or if this process has enough of them.
  static std::unique_ptr<ReadRing> open();
  // Elsewhere, as on overlayfs and tmpfs, a ring hands each read to another thread, and pread is faster.
  static bool suits(int descriptor);

  ~ReadRing();
  ReadRing(const ReadRing&) = delete;
  ReadRing& operator=(const ReadRing&) = delete;

  enum class Outcome { ready, waited, broken };  // after the last, the ring is of no more use
  // Any read may be left short, and none is under way afterwards.
  [[nodiscard]] Outcome read(int descriptor, std::span<RangeRead> reads);

 private:
  explicit ReadRing(std::unique_ptr<io_uring> ring);
  void collect(std::span<RangeRead> reads, unsigned count);

  std::unique_ptr<io_uring> ring_;
};

}  // namespace replaydb::platform
