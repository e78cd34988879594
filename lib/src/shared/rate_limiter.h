#pragma once

#include "replaydb/store.h"
#include "shared/shared_index.h"

namespace replaydb {

// The samples-per-insert limiter, whose counts all handles share through the SharedIndex. Any thread may call
// it. Its waits end on Ctrl-C, or with TimeoutError.
class RateLimiter {
 public:
  // `size` tells how many steps the handle sees. `directory` is for messages.
  RateLimiter(Limiter settings, Path directory, SharedIndex& index, const Locks& locks,
              std::function<uint64_t()> size);

  [[nodiscard]] uint64_t min_size() const { return settings_.min_size; }

  void admit_samples(uint64_t samples);
  // Returns how many inserts were counted. Inserts that fill the store up to min_size are free.
  uint64_t admit_inserts(uint64_t count);
  // Takes back the counts of a call that was admitted and then failed.
  void uncount(SharedIndex::LimiterCounts unused);

 private:
  // A Gate adds the call to the counts, and returns whether the call may go on. `ahead` is how many samples
  // the inserts were ahead by before the call.
  using Gate = std::function<bool(uint64_t size, double ahead, SharedIndex::LimiterCounts&)>;
  void wait(const char* who, const Gate& admit);

  const Limiter settings_;
  const Path directory_;
  SharedIndex& index_;
  const Locks& locks_;
  const std::function<uint64_t()> size_;
};

}  // namespace replaydb
