#pragma once

#include <set>

#include "fetch/cache.h"

namespace replaydb {

// Owns the Cache that a process's handles on one store share, and sizes it: the cache gets the largest of
// their budgets, less what all the handles need for other things. However many they are, it keeps half of
// that budget, as far as their own budgets have room. Thread-safe.
class SharedCache {
 public:
  // One handle's part in the cache. The SharedCache must outlive it.
  class Share {
   public:
    Share(SharedCache& shared, uint64_t budget_bytes);
    ~Share();
    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;

    [[nodiscard]] Cache& cache() const { return *shared_.cache_; }
    // Notes what the handle needs for other things, within its budget and beyond it, and fits the cache.
    // Returns the part of the cache's bytes that falls to this handle, so that the handles' figures add up to
    // the process's.
    uint64_t fit(uint64_t taken_bytes, uint64_t uncharged_bytes = 0);

   private:
    SharedCache& shared_;
    const uint64_t budget_bytes_;
    std::atomic<uint64_t> taken_bytes_ = 0;
    std::atomic<uint64_t> uncharged_bytes_ = 0;
  };

 private:
  void fit() const;

  const std::shared_ptr<Cache> cache_ = Cache::make();
  Mutex mutex_;
  std::multiset<uint64_t> budgets_ GUARDED_BY(mutex_);
  std::atomic<uint64_t> largest_budget_ = 0;
  // These three are sums over the handles.
  std::atomic<uint64_t> budget_bytes_ = 0;
  std::atomic<uint64_t> taken_bytes_ = 0;
  std::atomic<uint64_t> uncharged_bytes_ = 0;
};

}  // namespace replaydb
