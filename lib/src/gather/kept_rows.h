#pragma once

#include "base/pages.h"
#include "gather/rows.h"

namespace replaydb {

// Keeps the rows that a draw has read to follow their links, so that the draw need not read and check them
// again to build the batch. It lives within one call and one snapshot. Thread-safe.
class KeptRows {
 public:
  // Makes room for `rows` rows and for what Keepers leave unused, but for at most a few MiB. Rows of write
  // buffers take no room.
  KeptRows(const ArrayPool& arrays, size_t rows, size_t row_bytes)
      : row_bytes_(row_bytes),
        room_(std::min((rows + rows / 4) * row_bytes, std::clamp(arrays.idle_limit() / 4, kMiB, 8 * kMiB))),
        bytes_(room_ > 0 ? arrays.make(DType::uint8, {static_cast<int64_t>(room_)}).data : nullptr) {}

  // Keeps the rows of one slice of a batch, on one thread. It claims room for several rows at a time, so that
  // threads seldom touch the same counter or cache line.
  class Keeper {
   public:
    explicit Keeper(KeptRows& kept) : kept_(kept) {}

    // Returns a lasting pointer to the checked `row` or to a copy of it, or null if there is no room.
    const std::byte* keep(const RowRef& place, const std::byte* row) {
      if (place.segment->is_buffered()) return row;
      const size_t size = kept_.row_bytes_;
      if (place.segment->row_bytes != size) return nullptr;  // the store got its fields meanwhile
      if (room_.size() < size) room_ = kept_.claim();
      if (room_.size() < size) return nullptr;
      std::byte* copy = std::exchange(room_, room_.subspan(size)).data();
      copy_field(copy, row, size);
      return copy;
    }

   private:
    KeptRows& kept_;
    std::span<std::byte> room_;
  };

 private:
  static constexpr size_t kClaimBytes = 2 * kKiB;

  std::span<std::byte> claim() {
    if (used_.load(std::memory_order_relaxed) >= room_) return {};
    const size_t size = std::max<size_t>(kClaimBytes / row_bytes_, 1) * row_bytes_;
    const size_t at = std::min(used_.fetch_add(size, std::memory_order_relaxed), room_);
    return {bytes_.get() + at, std::min(size, room_ - at)};
  }

  const size_t row_bytes_;
  const size_t room_;
  const std::shared_ptr<std::byte> bytes_;
  alignas(64) std::atomic<size_t> used_ = 0;
};

}  // namespace replaydb
