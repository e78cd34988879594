#include "fetch/shared_cache.h"

#include "fetch/memory_budget.h"

namespace replaydb {
namespace {

// Changing nothing in the usual case keeps threads from fighting over the counters' cache lines.
void set_term(std::atomic<uint64_t>& sum, std::atomic<uint64_t>& term, uint64_t value) {
  if (term != value) sum += value - term.exchange(value);
}

}  // namespace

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
  shared_.uncharged_bytes_ -= uncharged_bytes_;
  shared_.fit();
}

uint64_t SharedCache::Share::fit(uint64_t taken_bytes, uint64_t uncharged_bytes) {
  set_term(shared_.taken_bytes_, taken_bytes_, taken_bytes);
  set_term(shared_.uncharged_bytes_, uncharged_bytes_, uncharged_bytes);
  shared_.fit();
  const auto room = static_cast<double>(budget_bytes_ - taken_bytes);
  const auto all_room = static_cast<double>(shared_.budget_bytes_ - shared_.taken_bytes_);
  return static_cast<uint64_t>(static_cast<double>(cache().bytes()) * room / std::max({all_room, room, 1.0}));
}

void SharedCache::fit() const {
  const uint64_t largest = largest_budget_;
  // All handles together may use only as much beyond the budget as one handle may.
  constexpr uint64_t kFreeBytes = MemoryBudget::kHandleBytes + MemoryBudget::kFreeHelperBytes;
  const uint64_t taken = taken_bytes_ + (std::max(uncharged_bytes_.load(), kFreeBytes) - kFreeBytes);
  const uint64_t all = budget_bytes_;
  cache_->fit(
      std::max(largest - std::min(largest, taken), std::min(largest / 2, all - std::min(all, taken))));
}

}  // namespace replaydb
