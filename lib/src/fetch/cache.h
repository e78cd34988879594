#pragma once

#include <deque>

#include "base/file.h"
#include "base/mutex.h"
#include "base/pages.h"
#include "fetch/file_value.h"

namespace replaydb {

// The cache's copy of one section of a FileValue, filled a block at a time as it is read. Thread-safe, with
// no lock.
class Region {
 public:
  static constexpr size_t kBlockBytes = 16 * kKiB;

  Region(size_t size, std::atomic<uint64_t>& account);
  ~Region();

  [[nodiscard]] const std::byte* data() const { return pages_.data(); }
  [[nodiscard]] uint64_t memory_bytes() const { return pages_.size(); }
  [[nodiscard]] bool has(size_t offset, size_t size) const {
    if (missing_.load(std::memory_order_acquire) == 0) return true;
    for (size_t block = offset / kBlockBytes; block * kBlockBytes < offset + size; ++block) {
      if (blocks_[block].load(std::memory_order_acquire) != Block::filled) return false;
    }
    return true;
  }
  // Reads the missing blocks of a range. Returns false if another thread is still filling one of them.
  bool fill(const File& file, uint64_t file_offset, size_t offset, size_t size);
  void fill(std::span<const ByteSpan> all);

  // A caller that reads a block itself claims it, fills block_bytes(), and calls end_claim(). The claim fails
  // unless the block is empty.
  bool claim(size_t block);
  [[nodiscard]] std::span<std::byte> block_bytes(size_t block) const {
    return {pages_.data() + block * kBlockBytes, std::min(kBlockBytes, size_ - block * kBlockBytes)};
  }
  void end_claim(size_t block, bool filled);

 private:
  enum class Block : uint8_t { empty, filling, filled };

  Pages pages_;
  size_t size_;
  std::atomic<uint64_t>& account_;
  std::unique_ptr<std::atomic<Block>[]> blocks_;
  std::atomic<size_t> missing_;
};

// The bytes of segments and overlays that a handle keeps in RAM. Sections are admitted first come, first
// served, and stay until their FileValue is destroyed or the budget shrinks: under random sampling, replacing
// one section by another gains nothing. The rest is read from the file each time. Thread-safe. The cache must
// outlive the FileValues.
class Cache {
 public:
  // While a guard lives, no Region that its holder may have seen is freed. A thread needs a guard to fetch
  // while another thread may call fit().
  class ReadGuard {
   public:
    explicit ReadGuard(Cache& cache);
    ~ReadGuard();
    ReadGuard(const ReadGuard&) = delete;
    ReadGuard& operator=(const ReadGuard&) = delete;

   private:
    Cache& cache_;
    uint64_t number_;
  };

  // Null unless the bytes are in RAM. `offset` counts from the section's start.
  static const std::byte* peek(const FileValue& value, Section section, size_t offset, size_t size) {
    if (const std::byte* bytes = value.buffered[static_cast<size_t>(section)]) return bytes + offset;
    const Region* region = value.cached[static_cast<size_t>(section)].load(std::memory_order_acquire);
    return region != nullptr && region->has(offset, size) ? region->data() + offset : nullptr;
  }

  // The section's region, which may still lack any of its blocks, or null if there is no room for it.
  Region* admit(const FileValue& value, Section section);

  // warm() copies a section that is being written into a new Region, or returns null if there is no room.
  // adopt() attaches that Region once the section's FileValue exists.
  std::unique_ptr<Region> warm(std::span<const ByteSpan> pieces);
  void adopt(const FileValue& value, Section section, std::unique_ptr<Region> warmed);

  // Drops sections to get within `limit`, and to make room for sections of a higher Rank that were refused.
  void fit(uint64_t limit);
  [[nodiscard]] uint64_t bytes() const { return used_; }

 private:
  // A byte of an overlay saves the most reads, and one of a heap the fewest.
  enum Rank : uint8_t { kHeap, kRows, kOverlay, kRanks };
  static Rank rank_of(const FileValue& value, Section section) {
    return value.key.kind == Kind::overlay ? kOverlay : section == Section::rows ? kRows : kHeap;
  }

  struct Dropped {
    std::unique_ptr<Region> region;
    uint64_t last_guard;  // the number of the newest ReadGuard that may have seen the region
  };

  void attach(const FileValue& value, Section section, std::unique_ptr<Region> region) REQUIRES(mutex_);
  void drop_until(Rank rank, uint64_t bytes) REQUIRES(mutex_);
  void free_unguarded() REQUIRES(mutex_);
  [[nodiscard]] bool has_room(size_t size) const { return used_ + round_up(size, kPageBytes) <= limit_; }

  std::atomic<uint64_t> limit_ = 0;
  std::atomic<uint64_t> used_ = 0;
  std::array<std::atomic<uint64_t>, kRanks> refused_bytes_{};
  Mutex mutex_;
  // The admitted values of each Rank, oldest first. Some may have been destroyed.
  std::array<std::deque<std::weak_ptr<const FileValue>>, kRanks> admitted_ GUARDED_BY(mutex_);
  std::array<size_t, kRanks> tidy_at_ GUARDED_BY(mutex_) = {};
  std::deque<Dropped> dropped_ GUARDED_BY(mutex_);
  uint64_t dropped_bytes_ GUARDED_BY(mutex_) = 0;
  std::vector<uint64_t> guards_ GUARDED_BY(mutex_);  // the live ReadGuards' numbers, ascending
  uint64_t last_guard_ GUARDED_BY(mutex_) = 0;
};

}  // namespace replaydb
