#pragma once

#include "read/cache.h"

namespace replaydb {

// Lets the disk work on all of a batch's misses at once. That costs a system call each, so it starts only
// when a few probes find that the page cache does not have them. One per thread.
class Announcer {
 public:
  void begin_batch() {
    probes_ = 8;
    cold_batches_ -= cold_batches_ > 0 ? 1 : 0;
  }
  [[nodiscard]] bool listening() const { return cold() || probes_ > 0; }
  [[nodiscard]] bool cold() const { return cold_batches_ > 0; }
  // Extents that touch become one request, so the last one waits for finish().
  void expect(const File& file, Cache::Extent extent);
  void finish(const File& file);

 private:
  int probes_ = 0;
  int cold_batches_ = 0;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
};

}  // namespace replaydb
