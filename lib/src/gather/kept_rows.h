#pragma once

#include "base/pages.h"
#include "gather/rows.h"

namespace replaydb {

// Keeps the rows that a draw has read to follow their links, so that the draw need not read and check them
// again to build the batch. It lives within one call and one snapshot. Thread-safe.
class KeptRows {
 public:
  // Makes room for `rows` rows, but for at most a few MiB. Rows of write buffers take no room.
  KeptRows(const ArrayPool& arrays, size_t rows, size_t row_bytes)
      : row_bytes_(row_bytes),
        room_(std::min(rows * row_bytes, std::clamp(arrays.idle_limit() / 4, kMiB, 8 * kMiB))),
        bytes_(room_ > 0 ? arrays.make(DType::uint8, {static_cast<int64_t>(room_)}).data : nullptr) {}

  // Returns a lasting pointer to the checked `row` or to a copy of it, or null if there is no room.
  const std::byte* keep(const RowRef& place, const std::byte* row) {
    if (place.segment->is_buffered()) return row;
    if (place.segment->row_bytes != row_bytes_) return nullptr;  // the store got its fields meanwhile
    const size_t at = used_.fetch_add(row_bytes_, std::memory_order_relaxed);
    if (at + row_bytes_ > room_) return nullptr;
    std::memcpy(bytes_.get() + at, row, row_bytes_);
    return bytes_.get() + at;
  }

 private:
  const size_t row_bytes_;
  const size_t room_;
  const std::shared_ptr<std::byte> bytes_;
  alignas(64) std::atomic<size_t> used_ = 0;
};

}  // namespace replaydb
