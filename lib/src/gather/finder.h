#pragma once

#include "snapshot/snapshot.h"

namespace replaydb {

// Finds the segment of a step or a frame in one snapshot. It owns the last few segments and the last block
// that were read for it, since lookups come in runs. One per thread.
class Finder {
 public:
  struct HeapRef {
    SegmentRef segment;  // null if no segment has those bytes
    size_t offset = 0;
  };

  // The snapshot must outlive all that is found in it. Null lets go of the last one.
  void use(const Snapshot* snapshot);
  [[nodiscard]] const Snapshot& snapshot() const { return *snapshot_; }

  // `seq` lies from the first committed step to the snapshot's end.
  RowRef row_at(uint64_t seq) {
    const Segment* segment = seq < snapshot_->committed_end_seq() ? table_->resident_at(seq) : nullptr;
    if (segment == nullptr) return other_row_at(seq);
    return {borrow(*segment), static_cast<uint32_t>(seq - segment->first_seq)};
  }
  // The row is IdSpan::kScattered if the segment's directory must tell. No segment if the id is not stored.
  RowRef row_of(uint64_t id) {
    SegmentRef segment = find(Lookup::id, id);
    const IdSpan* span = segment ? segment->span_of_id(id) : nullptr;
    if (span == nullptr) return buffered_row_of(id);
    const bool scattered = span->row == IdSpan::kScattered;
    return {std::move(segment),
            scattered ? span->row : static_cast<uint32_t>(span->row + (id - span->first))};
  }
  // A frame mostly lies in the segment of its step, which is `near`.
  HeapRef heap_at(uint64_t address, size_t size, const SegmentRef& near);
  // Whether the step is certain to be live, without reading a block.
  [[nodiscard]] bool in_live_block(uint64_t id) const;

  // The first row that `search` finds in a committed segment after this one which may continue step `id`.
  RowRef search_later(const Segment& segment, uint64_t id,
                      const std::function<RowRef(const SegmentRef&)>& search);

 private:
  SegmentRef find(Lookup by, uint64_t key) {
    const TableBlock* block = table_->find_block(by, key);
    if (block == nullptr) return nullptr;
    const SegmentList* list = block->resident();
    if (list == nullptr) return block_in(*block, by, key);
    const SegmentRef* found = list->find(by, key, table_->longest_block());
    return found != nullptr ? borrow(**found) : nullptr;
  }
  RowRef other_row_at(uint64_t seq);
  SegmentRef block_in(const TableBlock& block, Lookup by, uint64_t key);
  std::shared_ptr<const SegmentList> open(const TableBlock& block);
  [[nodiscard]] SegmentRef buffer_at(uint64_t seq) const;
  [[nodiscard]] RowRef buffered_row_of(uint64_t id) const;

  const Snapshot* snapshot_ = nullptr;
  const SegmentTable* table_ = nullptr;
  std::array<SegmentRef, 4> recent_;
  size_t segments_read_ = 0;
  const TableBlock* recent_block_ = nullptr;
  std::shared_ptr<const SegmentList> recent_list_;
};

}  // namespace replaydb
