#pragma once

#include "base/file.h"
#include "platform/read_ring.h"

namespace replaydb {

using platform::RangeRead;

// Reads many ranges of a file so that the disk works on all of them at once. It uses an io_uring of its own
// where it can. Otherwise it uses pread, and first asks the kernel to read ahead if the page cache seems
// cold. One thread at a time.
class RangeReader {
 public:
  // Reports no errors: a read that fails is left short, and later reads may be too.
  void read(const File& file, std::span<RangeRead> reads);
  // Whether one of the last few calls waited for the disk.
  [[nodiscard]] bool cold() const { return cold_calls_ > 0; }

 private:
  bool has_ring(const File& file);
  bool read_singly(const File& file, std::span<RangeRead> reads) const;  // returns whether it waited

  std::unique_ptr<platform::ReadRing> ring_;
  bool tried_ring_ = false;
  int cold_calls_ = 0;
};

}  // namespace replaydb
