#pragma once

#include <array>
#include <atomic>

#include "base/invariant.h"
#include "base/pages.h"
#include "lmdb/transaction.h"

namespace replaydb {

// Divides a handle's `memory` option among its users. Each user reports what it takes, and the cache gets the
// rest. The budget also owns the pool of the batches' arrays. Thread-safe, with no lock.
class MemoryBudget {
 public:
  enum class Use {
    table,
    priorities,
    streams,
    prefetch,
    window_lists,
    helpers,
    views,
    view_masses,
    sketches
  };

  // This much of the helper threads' buffers is not charged to the budget, but to the 32 MiB that a handle
  // may use beyond it.
  static constexpr uint64_t kFreeHelperBytes = 8 * kMiB;
  // Neither is this, which is about what a handle that samples takes for itself.
  static constexpr uint64_t kHandleBytes = kMiB;

  explicit MemoryBudget(uint64_t total_bytes) : total_bytes_(total_bytes), arrays_(total_bytes / 4) {}

  [[nodiscard]] uint64_t total_bytes() const { return total_bytes_; }
  [[nodiscard]] uint64_t table_limit() const { return total_bytes_ / (kChecked ? 128 : 8); }
  [[nodiscard]] uint64_t mass_tree_limit() const { return total_bytes_ / 4; }
  // The limit for the mass tree of one more View: half of what the other views' trees leave of an eighth of
  // the budget. A smaller tree reads from its file more often.
  [[nodiscard]] uint64_t view_masses_limit() const {
    const uint64_t used = uses_[static_cast<size_t>(Use::view_masses)];
    return (total_bytes_ / 8 - std::min(total_bytes_ / 8, used)) / 2;
  }
  [[nodiscard]] uint64_t window_lists_limit() const { return std::max(total_bytes_ / 4, 8 * kMiB); }
  [[nodiscard]] uint64_t sketches_limit() const { return std::max(total_bytes_ / 4, 8 * kMiB); }
  // For the buffers of the threads that help callers to read.
  [[nodiscard]] uint64_t helpers_limit() const { return total_bytes_ / 8 + kFreeHelperBytes; }
  [[nodiscard]] uint64_t frame_memory_limit() const { return std::max(total_bytes_ / 8, 4 * kMiB); }
  // How many bytes may wait for the committer before `add` blocks.
  [[nodiscard]] uint64_t backlog_limit() const { return std::min(total_bytes_ / 8, 2 * kAppendBytes); }
  [[nodiscard]] const ArrayPool& arrays() const { return arrays_; }

  void set(Use use, uint64_t bytes) {
    uses_[static_cast<size_t>(use)].store(bytes, std::memory_order_relaxed);
  }
  // Adjusts the share of one of several objects that count towards the same Use.
  void change(Use use, uint64_t from_bytes, uint64_t to_bytes) {
    uses_[static_cast<size_t>(use)] += to_bytes - from_bytes;
  }
  void set_helper_bytes(uint64_t bytes);
  void set_aside_for_writing(uint64_t step_bytes);
  // Reserves up to `count` batches of `bytes` each, and returns how many. release_prefetch() gives the bytes
  // back.
  size_t reserve_prefetch(uint64_t bytes, size_t count);
  void release_prefetch(uint64_t bytes) { uses_[static_cast<size_t>(Use::prefetch)] -= bytes; }

  [[nodiscard]] uint64_t used_bytes() const;  // the sum over all Uses
  // What is used or set aside for all but the cache.
  [[nodiscard]] uint64_t taken_bytes() const;
  [[nodiscard]] uint64_t uncharged_bytes() const { return kHandleBytes + free_helper_bytes_; }

 private:
  const uint64_t total_bytes_;
  const ArrayPool arrays_;
  std::array<std::atomic<uint64_t>, 9> uses_{};
  std::atomic<uint64_t> writing_bytes_ = 0;
  std::atomic<uint64_t> free_helper_bytes_ = 0;
};

}  // namespace replaydb
