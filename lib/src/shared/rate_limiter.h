#pragma once

#include "replaydb/store.h"
#include "shared/shared_index.h"

namespace replaydb {

// The samples-per-insert limiter, whose counts all handles share through the index. Thread-safe. Its waits
// end on Ctrl-C, or with TimeoutError.
class RateLimiter {
 public:
  // `size` tells how many steps the handle sees. `directory` is for messages.
  RateLimiter(Limiter settings, Path directory, SharedIndex& index, const Locks& locks,
              std::function<uint64_t()> size);

  [[nodiscard]] uint64_t min_size() const { return settings_.min_size; }

  void admit_samples(uint64_t samples);
  uint64_t admit_inserts(uint64_t count);           // returns how many it counted
  void uncount(SharedIndex::LimiterCounts unused);  // what was admitted for a call that then failed

 private:
  // Counts the call, and says whether it may go on. `ahead` is by how many samples the inserts were.
  using Gate = std::function<bool(uint64_t size, double ahead, SharedIndex::LimiterCounts&)>;
  void wait(const char* who, const Gate& admit);

  const Limiter settings_;
  const Path directory_;
  SharedIndex& index_;
  const Locks& locks_;
  const std::function<uint64_t()> size_;
};

}  // namespace replaydb
