#include "updates/cell_table.h"

#include "base/invariant.h"

namespace replaydb {

CellTable::CellTable(size_t capacity)
    : capacity_(capacity),
      bucket_bits_(std::bit_width(capacity)),
      entries_(capacity * sizeof(Entry)),
      buckets_(sizeof(uint32_t) << bucket_bits_) {}

void CellTable::append(const Cell& cell) {
  invariant(size_ < std::min<size_t>(capacity_, kIndexMask), "a table has room for a cell");
  Entry& entry = entries()[size_];
  entry.key = key_of(cell.column, cell.step);
  entry.size = cell.bytes.size();
  if (entry.size <= kInlineBytes) {
    copy_bytes(entry.bytes.data(), cell.bytes);
  } else {
    save(entry.bytes.data(), cell.bytes.data());
  }
  // A plain load would map the kernel's page of zeros, and replacing that page interrupts the other cores.
  const uint32_t head = bucket(entry.key).fetch_add(0, std::memory_order_relaxed);
  entry.earlier = head & kIndexMask;
  bucket(entry.key).store((head & ~kIndexMask) | mark_of(entry.key) | ++size_, std::memory_order_release);
}

void CellTable::copy(const CellTable& other, size_t count) {
  owners_.insert(owners_.end(), other.owners_.begin(), other.owners_.end());
  for (size_t index = 0; index < count; ++index) append(other[index]);
}

CellTable::Cell CellTable::operator[](size_t index) const {
  const Entry& entry = entries()[index];
  const std::byte* bytes =
      entry.size <= kInlineBytes ? entry.bytes.data() : load<const std::byte*>(entry.bytes.data());
  return {entry.key >> kStepBits, entry.key & ((uint64_t{1} << kStepBits) - 1), {bytes, entry.size}};
}

}  // namespace replaydb
