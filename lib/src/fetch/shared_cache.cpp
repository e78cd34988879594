#include "fetch/shared_cache.h"

namespace replaydb {

SharedCache::Share::Share(SharedCache& shared, uint64_t budget_bytes)
    : shared_(shared), budget_bytes_(budget_bytes) {
  const Lock lock(shared.mutex_);
  shared.budgets_.insert(budget_bytes);
  shared.largest_budget_ = *shared.budgets_.rbegin();
  shared.budget_bytes_ += budget_bytes;
}

SharedCache::Share::~Share() {
  {
    const Lock lock(shared_.mutex_);
    shared_.budgets_.erase(shared_.budgets_.find(budget_bytes_));
    shared_.largest_budget_ = shared_.budgets_.empty() ? 0 : *shared_.budgets_.rbegin();
    shared_.budget_bytes_ -= budget_bytes_;
  }
  shared_.taken_bytes_ -= taken_bytes_;
  shared_.fit();
}

uint64_t SharedCache::Share::fit(uint64_t taken_bytes) {
  // Changing nothing in the usual case keeps threads from fighting over the counters' cache lines.
  if (taken_bytes_ != taken_bytes) shared_.taken_bytes_ += taken_bytes - taken_bytes_.exchange(taken_bytes);
  shared_.fit();
  const auto room = static_cast<double>(budget_bytes_ - taken_bytes);
  const auto all_room = static_cast<double>(shared_.budget_bytes_ - shared_.taken_bytes_);
  return static_cast<uint64_t>(static_cast<double>(cache().bytes()) * room / std::max({all_room, room, 1.0}));
}

void SharedCache::fit() const {
  const uint64_t largest = largest_budget_;
  cache_->fit(largest - std::min(largest, taken_bytes_.load()));
}

}  // namespace replaydb
