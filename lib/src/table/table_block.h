#pragma once

#include "table/segment_summary.h"
#include "table/seq_map.h"

namespace replaydb {

// The segments of one table block in RAM, with indexes to look them up. Immutable, so any thread may read it.
class SegmentList {
 public:
  explicit SegmentList(std::vector<SegmentRef> segments)
      : segments_(std::move(segments)),
        keys_(segments_.size(), [&](size_t i) -> const Segment& { return *segments_[i]; }),
        by_seq_(keys_[Lookup::seq].keys) {}

  [[nodiscard]] const std::vector<SegmentRef>& segments() const { return segments_; }
  [[nodiscard]] const KeyIndex& keys() const { return keys_; }
  // The only segment that may have `key`, or null.
  [[nodiscard]] const SegmentRef* find(Lookup by, uint64_t key, size_t most_keys = 0) const {
    const auto index = keys_[by].find(key, most_keys);
    return index ? &segments_[*index] : nullptr;
  }
  [[nodiscard]] const Segment& at_seq(uint64_t seq) const { return *segments_[by_seq_.find(seq)]; }
  [[nodiscard]] SegmentRef by_serial(uint64_t serial) const;

 private:
  std::vector<SegmentRef> segments_;
  KeyIndex keys_;
  SeqMap by_seq_;
};

// The part of a handle's memory budget for the table blocks that stay in RAM. Thread-safe.
struct TableBudget {
  explicit TableBudget(uint64_t limit) : limit_bytes(limit) {}
  const uint64_t limit_bytes;
  std::atomic<uint64_t> used_bytes = 0;
};

// A table block lists about 256 consecutive segments. All versions that have those segments share the block.
// Thread-safe.
//
// A block is open if commits may replace it, as at both ends of the table, and closed otherwise. An open
// block always has its SegmentList in RAM. A closed block gets its list while the TableBudget lasts. A
// block never gives its list up, so readers need no lock.
class TableBlock {
 public:
  enum class State { open, closed };

  TableBlock(SegmentSummary summary, State state, std::shared_ptr<TableBudget> table_budget)
      : summary_(std::move(summary)), state_(state), table_budget_(std::move(table_budget)) {}
  ~TableBlock();
  TableBlock(const TableBlock&) = delete;
  TableBlock& operator=(const TableBlock&) = delete;

  [[nodiscard]] const SegmentSummary& summary() const { return summary_; }
  [[nodiscard]] bool closed() const { return state_ == State::closed; }

  [[nodiscard]] const SegmentList* resident() const { return list_.load(std::memory_order_acquire); }
  [[nodiscard]] bool has_room() const {
    return !closed() || table_budget_->used_bytes + summary_.list_bytes <= table_budget_->limit_bytes;
  }
  [[nodiscard]] uint64_t budget_bytes() const { return table_budget_->limit_bytes; }
  // Makes the block resident. If another thread did so first, this returns that thread's list.
  const SegmentList& keep(std::vector<SegmentRef> segments) const;

  // Where the shared index has this block.
  struct Place {
    uint64_t offset = 0;   // zero if the block is not known to be there
    bool garbled = false;  // the bytes there failed their check
    [[nodiscard]] bool readable() const { return offset != 0 && !garbled; }
  };
  [[nodiscard]] Place place() const {
    const uint64_t packed = place_.load(std::memory_order_relaxed);
    return {packed >> 1, (packed & 1) != 0};
  }
  void set_place(Place place) const {
    place_.store(place.offset << 1 | (place.garbled ? 1 : 0), std::memory_order_relaxed);
  }

 private:
  mutable std::atomic<const SegmentList*> list_ = nullptr;  // owned
  mutable std::atomic<uint64_t> place_ = 0;
  const SegmentSummary summary_;
  const State state_;
  const std::shared_ptr<TableBudget> table_budget_;
};

using BlockRef = std::shared_ptr<const TableBlock>;

}  // namespace replaydb
