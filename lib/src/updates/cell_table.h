#pragma once

#include <atomic>
#include <optional>

#include "base/bytes.h"
#include "base/pages.h"

namespace replaydb {

// An append-only hash table of cells (updated values) by column and step, with a fixed capacity. One thread
// appends. Any other thread may read the first `count` cells with no lock, where `count` comes from its
// snapshot. Among those cells, later ones override earlier ones.
class CellTable {
 public:
  struct Cell {
    size_t column;
    uint64_t step;  // an id in a write buffer, a seq in the journal
    ByteSpan bytes;
  };
  static constexpr size_t kInlineBytes = 8;

  explicit CellTable(size_t capacity);

  // These four are for the thread that appends. A cell larger than kInlineBytes is not copied, so its bytes
  // must belong to an owner that is passed to keep().
  void append(const Cell& cell);
  void keep(std::shared_ptr<const void> owner) { owners_.push_back(std::move(owner)); }
  void copy(const CellTable& other, size_t count);
  [[nodiscard]] size_t size() const { return size_; }

  [[nodiscard]] size_t capacity() const { return capacity_; }
  [[nodiscard]] static size_t bytes_for(size_t cells) {
    return cells * (sizeof(Entry) + 2 * sizeof(uint32_t));
  }
  [[nodiscard]] Cell operator[](size_t index) const;
  [[nodiscard]] std::optional<ByteSpan> find(size_t column, uint64_t step, size_t count) const {
    const uint64_t key = key_of(column, step);
    const uint32_t head = bucket(key).load(std::memory_order_acquire);
    if ((head & mark_of(key)) == 0) return {};
    for (uint32_t next = head & kIndexMask; next != 0; next = entries()[next - 1].earlier) {
      if (entries()[next - 1].key == key && next <= count) return (*this)[next - 1].bytes;
    }
    return {};
  }
  void prefetch(size_t column, uint64_t step) const {
    __builtin_prefetch(bucket_address(key_of(column, step)));
  }

 private:
  static constexpr unsigned kStepBits = 48;
  // A bucket's low bits are the index of its newest entry, counted from 1. Its high bits are a small Bloom
  // filter, in which each key sets a mark. Most lookups find no cell, and the marks spare them reading an
  // entry.
  static constexpr uint32_t kIndexMask = (1U << 24) - 1;

  struct Entry {
    uint64_t key;
    std::array<std::byte, kInlineBytes> bytes;  // the cell itself, or a pointer to a larger cell
    uint32_t size;
    uint32_t earlier;  // the previous entry of the same bucket, counted from 1
  };

  static uint64_t key_of(size_t column, uint64_t step) { return column << kStepBits | step; }
  static uint32_t mark_of(uint64_t key) { return (kIndexMask + 1) << (key * 0xbf58476d1ce4e5b9 >> 61); }
  [[nodiscard]] Entry* entries() const { return reinterpret_cast<Entry*>(entries_.data()); }
  [[nodiscard]] uint32_t* bucket_address(uint64_t key) const {
    return reinterpret_cast<uint32_t*>(buckets_.data()) + (key * 0x9e3779b97f4a7c15 >> (64 - bucket_bits_));
  }
  [[nodiscard]] std::atomic_ref<uint32_t> bucket(uint64_t key) const {
    return std::atomic_ref(*bucket_address(key));
  }

  const size_t capacity_;
  const unsigned bucket_bits_;
  const Pages entries_;
  const Pages buckets_;
  size_t size_ = 0;
  std::vector<std::shared_ptr<const void>> owners_;
};

// The set of columns that have cells. It may give false positives, but no false negatives.
class ColumnMask {
 public:
  void add(size_t column) { bits_ |= uint64_t{1} << column % 64; }
  void add(ColumnMask other) { bits_ |= other.bits_; }
  [[nodiscard]] bool may_have(size_t column) const { return (bits_ >> column % 64 & 1) != 0; }

 private:
  uint64_t bits_ = 0;
};

}  // namespace replaydb
