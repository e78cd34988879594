#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "base/file.h"
#include "index/locks.h"
#include "replaydb/maintenance.h"

namespace boost::interprocess {
class mapped_region;
}

namespace replaydb {

// What handles tell each other without a system call: that there was a commit, the limiter's counts, and
// each handle's activity. Nothing in it is trusted, so any bytes are valid, and a handle works without it.
class SharedIndex {
 public:
  using Counter = std::atomic<uint64_t>;

  struct alignas(64) Header {
    Counter commits;
    alignas(64) Counter inserted;
    Counter sampled;
  };
  struct alignas(64) Slot {
    Counter pid;
    Counter writer;
    Counter added;
    Counter sampled;
    Counter cache_hits;
    Counter cache_misses;
    Counter memory_bytes;
    Counter wait_nanoseconds;
  };

  SharedIndex(const Path& directory, bool may_create);
  ~SharedIndex();

  [[nodiscard]] bool mapped() const { return layout_ != nullptr; }
  [[nodiscard]] bool writable() const { return writable_; }
  [[nodiscard]] Header& header() const;  // if mapped
  void announce_commit() const;

  // This handle's counters. They are private until show() finds them a place in the file.
  [[nodiscard]] Slot& slot() const { return *slot_; }
  void show(const Locks& locks);
  [[nodiscard]] std::vector<Attachment> attachments(const Locks& locks) const;

 private:
  struct Layout;

  std::unique_ptr<boost::interprocess::mapped_region> region_;
  Layout* layout_ = nullptr;
  bool writable_ = false;
  bool shown_ = false;
  Slot private_slot_{};
  std::atomic<Slot*> slot_ = &private_slot_;
};

// For a counter that one thread at a time changes: cheaper than an atomic addition.
inline void bump(SharedIndex::Counter& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace replaydb
