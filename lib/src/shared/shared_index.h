#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "base/mutex.h"
#include "lmdb/free_list.h"
#include "replaydb/maintenance.h"
#include "shared/index_file.h"
#include "shared/locks.h"

namespace replaydb {

// The table of segments takes these two places in the index file; see table/table_file.h.
inline constexpr uint64_t kTableHeaderAt = 8;
inline constexpr uint64_t kTableBlocksAt = 65536;

// Owns the index file, through which handles share a commit counter, the checksums of LMDB's free list, the
// limiter's counts and their own activity. Nothing in the file is trusted, so any bytes are valid, and a
// handle works without the file. Any thread may call it.
class SharedIndex : public FreeListCheck::SharedSums {
 public:
  using Counter = std::atomic<uint64_t>;

  struct LimiterCounts {
    uint64_t inserted = 0;
    uint64_t sampled = 0;
  };
  // This handle's figures. The counts start when the handle is opened.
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

  [[nodiscard]] bool writable() const { return index_.writable(); }

  // Switches to the index file that has replaced the open one, if any.
  void follow_replacement() const { index_.follow_replacement(); }

  // Returns a number that changes with each commit to this store, or nothing if the file cannot be read.
  [[nodiscard]] std::optional<uint64_t> commit_mark() const;
  // Changes the commit mark. The caller must hold the commit lock.
  void announce_commit() const;

  [[nodiscard]] std::optional<FreeListSums> free_list_sums() const override;
  void set_free_list_sums(const FreeListSums& sums) const override;

  // Lets `change` edit the counts, and stores them if it returns true. The update is atomic across all
  // handles. Returns false if `change` did, or if another handle was updating the counts. A change that
  // cannot be written, as on a full disk, counts for this handle at once and for the other handles later.
  bool change_counts(const Locks& locks, const std::function<bool(LimiterCounts&)>& change);

  // Writes `activity` where attachments() finds it. Writes are throttled, so most calls in a long burst do
  // nothing.
  void publish(const Locks& locks);
  [[nodiscard]] std::vector<Attachment> attachments(const Locks& locks) const;

  Activity activity{};

 private:
  template <class T>
  [[nodiscard]] std::optional<T> read(uint64_t offset) const;
  bool write(uint64_t offset, ByteSpan bytes) const;

  const IndexFile index_;
  Mutex counts_mutex_;
  LimiterCounts unwritten_counts_ GUARDED_BY(counts_mutex_);  // not yet added to the file's counts
  Mutex slot_mutex_;
  bool claimed_ GUARDED_BY(slot_mutex_) = false;
  std::optional<uint32_t> slot_ GUARDED_BY(slot_mutex_);
  std::atomic<double> next_write_at_ = 0;  // the earliest time at which the slot may be written again
};

// Adds to a counter that only one thread at a time changes, more cheaply than an atomic addition.
inline void bump(SharedIndex::Counter& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

}  // namespace replaydb
