#pragma once

#include <cstddef>
#include <cstdint>

namespace replaydb {

// Notices that the kernel has taken the cache's pages back, as it does when a job nears its memory limit.
// Asking the kernel costs as much as reading ten steps, so the probe times one access in many, and asks only
// after a slow one. Each thread has its own ReclaimProbe.
class ReclaimProbe {
 public:
  // Call this when a call begins, which may be on another thread and long after the last call.
  void restart() { *this = {}; }
  // Call this with each mapped piece that is about to be planned.
  bool finds_reclaimed(const std::byte* mapped) { return --pieces_to_skip_ < 0 && probe(mapped); }

 private:
  bool probe(const std::byte* mapped);

  int pieces_to_skip_ = 0;
  int suspect_pieces_ = 0;  // how many more pieces are all timed, after a slow one
  uint64_t sleeps_ = 0;     // this thread's count after that slow piece
};

}  // namespace replaydb
