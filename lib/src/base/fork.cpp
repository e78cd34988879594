#include "base/fork.h"

#include <atomic>

namespace replaydb {
namespace {

std::atomic<uint64_t> forks = 0;

}  // namespace

uint64_t fork_count() { return forks.load(std::memory_order_relaxed); }
void note_fork_in_child() { ++forks; }

}  // namespace replaydb
