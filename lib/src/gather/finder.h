#pragma once

#include "snapshot/snapshot.h"

namespace replaydb {

// Finds the segment of a step or a frame in one snapshot. It owns the last few segments and the last table
// block that it had to read, since lookups come in runs. Each thread has its own Finder.
class Finder {
 public:
  struct HeapRef {
    SegmentRef segment;  // null if no segment has those bytes
    size_t offset = 0;
  };

  // Switches to `snapshot`, which must outlive all that is found in it. Null detaches the Finder.
  void use(const Snapshot* snapshot);
  [[nodiscard]] const Snapshot& snapshot() const { return *snapshot_; }

  // `seq` must lie between the first committed step and the snapshot's end.
  RowRef row_at(uint64_t seq) {
    const Segment* segment = resident_at(seq);
    if (segment == nullptr) return other_row_at(seq);
    return {borrow(*segment), static_cast<uint32_t>(seq - segment->first_seq)};
  }
  // Returns null unless the step is committed, and its segment can be found without a read.
  [[nodiscard]] const Segment* resident_at(uint64_t seq) const {
    return seq < snapshot_->committed_end_seq() ? table_->resident_at(seq) : nullptr;
  }
  // The result's row is IdSpan::kScattered if the caller must search the segment's directory of ids. Its
  // segment is null if the id is not stored.
  RowRef row_of(uint64_t id) {
    // One writer's ids ascend with their seqs, and a seq is found without a search.
    const uint64_t likely_seq = id - id_less_seq_;
    const Segment* likely = likely_seq >= snapshot_->version().begin_seq ? resident_at(likely_seq) : nullptr;
    const IdSpan* span = likely != nullptr ? likely->span_of_id(id) : nullptr;
    return span != nullptr ? RowRef{borrow(*likely), span->row_of(id)} : search_row_of(id);
  }
  // Finds `size` bytes of tiles at `address`. A frame mostly lies in its step's segment, so `near` is tried
  // first.
  HeapRef heap_at(uint64_t address, size_t size, const SegmentRef& near) {
    const HeapSpan* span = near ? near->span_of_address(address, size) : nullptr;
    return span != nullptr ? HeapRef{near, near->offset_in_heap(*span, address)}
                           : other_heap_at(address, size);
  }
  // Whether the summaries alone show that the step has not been evicted.
  [[nodiscard]] bool is_surely_not_evicted(uint64_t id) const;

  // Calls `search` on each committed segment after `segment` that may have the successor of step `id`, and
  // returns the first row that it finds.
  RowRef search_later(const Segment& segment, uint64_t id,
                      const std::function<RowRef(const SegmentRef&)>& search);

 private:
  SegmentRef find(Lookup by, uint64_t key) {
    const TableBlock* block = table_->find_block(by, key);
    if (block == nullptr) return nullptr;
    const SegmentList* list = block->resident();
    if (list == nullptr) return find_in_block(*block, by, key);
    const SegmentRef* found = list->find(by, key, table_->longest_block());
    return found != nullptr ? borrow(**found) : nullptr;
  }
  RowRef other_row_at(uint64_t seq);
  RowRef search_row_of(uint64_t id);
  HeapRef other_heap_at(uint64_t address, size_t size);
  SegmentRef find_in_block(const TableBlock& block, Lookup by, uint64_t key);
  std::shared_ptr<const SegmentList> open(const TableBlock& block);
  [[nodiscard]] SegmentRef buffer_at(uint64_t seq) const;
  [[nodiscard]] RowRef buffered_row_of(uint64_t id) const;

  const Snapshot* snapshot_ = nullptr;
  const SegmentTable* table_ = nullptr;
  std::array<SegmentRef, 4> recent_;
  size_t segments_read_ = 0;
  uint64_t id_less_seq_ = 0;  // of the last id that was searched for
  const TableBlock* recent_block_ = nullptr;
  std::shared_ptr<const SegmentList> recent_list_;
};

}  // namespace replaydb
