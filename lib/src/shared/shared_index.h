#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "base/file.h"
#include "base/mutex.h"
#include "lmdb/free_list.h"
#include "replaydb/maintenance.h"
#include "shared/locks.h"

namespace replaydb {

// The rest of the file is the table of segments; see table/table_file.h.
inline constexpr uint64_t kTableHeaderAt = 16;
inline constexpr uint64_t kTableBlocksAt = 65536;

// What handles tell each other: that there was a commit, the checksums of LMDB's free list, the limiter's
// counts, and each handle's activity. Nothing in it is trusted, so any bytes are valid, and a handle works
// without it. Thread-safe. The file is not mapped: touching a map is a signal once the file is truncated, and
// so is writing to one on a full copy-on-write disk.
class SharedIndex : public FreeListCheck::SharedSums {
 public:
  using Counter = std::atomic<uint64_t>;

  struct LimiterCounts {
    uint64_t inserted = 0;
    uint64_t sampled = 0;
  };
  // Since the handle was opened.
  struct Activity {
    Counter writer;
    Counter added;
    Counter sampled;
    Counter cache_hits;
    Counter cache_misses;
    Counter memory_bytes;
    Counter wait_nanoseconds;
  };

  SharedIndex(const Path& directory, bool may_create);

  [[nodiscard]] bool writable() const { return writable_; }

  // Moves to the file that has taken this one's place, if any. Returns an errno, or zero.
  int follow_replacement() const;

  // It changes with each commit to this store. Nothing if the file cannot tell.
  [[nodiscard]] std::optional<uint64_t> commit_mark() const;
  void announce_commit() const;

  [[nodiscard]] std::optional<FreeListSums> free_list_sums() const override;
  void set_free_list_sums(const FreeListSums& sums) const override;

  // Stores the counts if `change` returns true, as one step for all handles. Returns false if it did not, or
  // if another handle was in the middle of it. What cannot be written, as on a full disk, counts for this
  // handle at once and for the others later.
  bool change_counts(const Locks& locks, const std::function<bool(LimiterCounts&)>& change);

  // Writes `activity` where attachments() finds it. In a long burst of calls, most do nothing.
  void publish(const Locks& locks);
  [[nodiscard]] std::vector<Attachment> attachments(const Locks& locks) const;

  Activity activity{};

 private:
  template <class T>
  [[nodiscard]] std::optional<T> read(uint64_t offset) const;
  bool write(uint64_t offset, ByteSpan bytes) const;

  File file_;
  bool writable_ = false;
  Mutex counts_mutex_;
  LimiterCounts unwritten_counts_ GUARDED_BY(counts_mutex_);  // to add to the file's
  Mutex slot_mutex_;
  bool claimed_ GUARDED_BY(slot_mutex_) = false;
  std::optional<uint32_t> slot_ GUARDED_BY(slot_mutex_);
  std::atomic<double> next_write_at_ = 0;  // of the slot, at the earliest
};

// For a counter that one thread at a time changes: cheaper than an atomic addition.
inline void bump(SharedIndex::Counter& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace replaydb
