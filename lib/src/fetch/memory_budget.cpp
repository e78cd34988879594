#include "fetch/memory_budget.h"

namespace replaydb {

void MemoryBudget::set_helper_bytes(uint64_t bytes) {
  const uint64_t free = std::min(bytes, kFreeHelperBytes);
  free_helper_bytes_.store(free, std::memory_order_relaxed);
  set(Use::helpers, bytes - free);
}

void MemoryBudget::set_aside_for_writing(uint64_t step_bytes) {
  // A writer has its backlog, up to half as much again during a long call, the write buffer being filled, a
  // segment's rows and a transaction.
  writing_bytes_.store(2 * backlog_limit() + std::min(backlog_limit(), kAppendBytes) + step_bytes,
                       std::memory_order_relaxed);
}

size_t MemoryBudget::reserve_prefetch(uint64_t bytes, size_t count) {
  std::atomic<uint64_t>& reserved = uses_[static_cast<size_t>(Use::prefetch)];
  for (uint64_t before = reserved;;) {
    const uint64_t granted = std::min<uint64_t>(count, (total_bytes_ / 4 - before) / bytes);
    if (reserved.compare_exchange_weak(before, before + granted * bytes)) return granted;
  }
}

uint64_t MemoryBudget::used_bytes() const {
  uint64_t bytes = 0;
  for (const auto& use : uses_) bytes += use.load(std::memory_order_relaxed);
  return bytes;
}

uint64_t MemoryBudget::taken_bytes() const {
  return std::min(total_bytes_, used_bytes() + writing_bytes_ + arrays_.reserved_bytes());
}

}  // namespace replaydb
