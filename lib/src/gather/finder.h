#pragma once

#include "snapshot/read_view.h"

namespace replaydb {

// Finds the segment of a step or a frame in one view. It owns the last few segments and the last page that
// were read for it, since lookups come in runs. One per thread.
class Finder {
 public:
  struct HeapRef {
    SegmentRef segment;  // null if no segment has those bytes
    size_t offset = 0;
  };

  // The view must outlive all that is found in it. Null lets go of the last one.
  void use(const ReadView* view);
  [[nodiscard]] const ReadView& view() const { return *view_; }

  // `seq` lies from the first committed step to the view's end.
  RowRef row_at(uint64_t seq) {
    const Segment* segment = seq < view_->committed_end_seq() ? table_->resident_at(seq) : nullptr;
    if (segment == nullptr) return other_row_at(seq);
    return {borrow(*segment), static_cast<uint32_t>(seq - segment->first_seq)};
  }
  // The row is IdSpan::kScattered if the segment's directory must tell. No segment if the id is not stored.
  RowRef row_of(uint64_t id) {
    SegmentRef segment = find(Lookup::id, id);
    const IdSpan* span = segment ? segment->span_of_id(id) : nullptr;
    if (span == nullptr) return draft_row_of(id);
    const bool scattered = span->row == IdSpan::kScattered;
    return {std::move(segment),
            scattered ? span->row : static_cast<uint32_t>(span->row + (id - span->first))};
  }
  // A frame mostly lies in the segment of its step, which is `near`.
  HeapRef heap_at(uint64_t address, size_t size, const SegmentRef& near);
  // Whether the step is certain to be live, without reading a page.
  [[nodiscard]] bool in_live_page(uint64_t id) const;

  // The first row that `search` finds in a committed segment after this one which may continue step `id`.
  RowRef search_later(const Segment& segment, uint64_t id,
                      const std::function<RowRef(const SegmentRef&)>& search);

 private:
  SegmentRef find(Lookup by, uint64_t key) {
    const TablePage* page = table_->find_page(by, key);
    if (page == nullptr) return nullptr;
    const SegmentList* list = page->resident();
    if (list == nullptr) return page_in(*page, by, key);
    const SegmentRef* found = list->find(by, key, table_->longest_page());
    return found != nullptr ? borrow(**found) : nullptr;
  }
  RowRef other_row_at(uint64_t seq);
  SegmentRef page_in(const TablePage& page, Lookup by, uint64_t key);
  std::shared_ptr<const SegmentList> open(const TablePage& page);
  [[nodiscard]] SegmentRef draft_at(uint64_t seq) const;
  [[nodiscard]] RowRef draft_row_of(uint64_t id) const;

  const ReadView* view_ = nullptr;
  const SegmentTable* table_ = nullptr;
  std::array<SegmentRef, 4> recent_;
  size_t segments_read_ = 0;
  const TablePage* recent_page_ = nullptr;
  std::shared_ptr<const SegmentList> recent_list_;
};

}  // namespace replaydb
