#include "gather/finder.h"

namespace replaydb {
namespace {

bool has_key(const auto& item, uint64_t end_seq, Lookup by, uint64_t key) {
  if (by == Lookup::seq) return item.first_seq <= key && key < end_seq;
  if (by == Lookup::id) return any_holds(item.ids, key);
  return std::ranges::any_of(item.heap,
                             [&](const HeapSpan& span) { return span.begin <= key && key < span.end; });
}

}  // namespace

void Finder::use(const ReadView* view) {
  view_ = view;
  table_ = view != nullptr ? &view->table() : nullptr;
  if (std::exchange(segments_read_, 0) > 0) recent_ = {};
  if (std::exchange(recent_page_, nullptr) != nullptr) recent_list_.reset();
}

SegmentRef Finder::page_in(const TablePage& page, Lookup by, uint64_t key) {
  if (!has_key(page.summary(), page.summary().end_seq, by, key)) return nullptr;
  if (recent_page_ != &page && !page.has_room()) {
    for (const SegmentRef& segment : recent_) {
      if (segment && has_key(*segment, segment->end_seq(), by, key)) return segment;
    }
    if (SegmentRef segment = table_->read_segment(page, by, key))
      return recent_[segments_read_++ % recent_.size()] = std::move(segment);
  }
  return *open(page)->find(by, key);
}

std::shared_ptr<const SegmentList> Finder::open(const TablePage& page) {
  if (page.resident() != nullptr) return table_->open(page);
  if (recent_page_ != &page) {
    recent_list_ = table_->open(page);
    recent_page_ = &page;
  }
  return recent_list_;
}

RowRef Finder::other_row_at(uint64_t seq) {
  SegmentRef segment = seq >= view_->committed_end_seq() ? draft_at(seq) : find(Lookup::seq, seq);
  invariant(segment != nullptr, "each step of a view has a segment");
  const auto row = static_cast<uint32_t>(seq - segment->first_seq);
  return {std::move(segment), row};
}

SegmentRef Finder::draft_at(uint64_t seq) const {
  const auto drafts = view_->draft_segments();
  const auto found = std::ranges::upper_bound(drafts, seq, {}, &Segment::end_seq);
  invariant(found != drafts.end(), "a step lies within its view");
  return borrow(*found);
}

RowRef Finder::draft_row_of(uint64_t id) const {
  for (size_t i = 0; const auto& [draft, fill] : view_->drafts()) {
    const Segment& segment = view_->draft_segments()[i++];
    if (id - fill.first_id < fill.rows) return {borrow(segment), static_cast<uint32_t>(id - fill.first_id)};
  }
  return {};
}

Finder::HeapRef Finder::heap_at(uint64_t address, size_t size, const SegmentRef& near) {
  const auto in = [&](const SegmentRef& segment) -> HeapRef {
    const HeapSpan* span = segment ? segment->span_of_address(address, size) : nullptr;
    return span != nullptr ? HeapRef{segment, segment->offset_in_heap(*span, address)} : HeapRef{};
  };
  if (HeapRef found = in(near); found.segment) return found;
  for (const Segment& segment : view_->draft_segments()) {
    const uint64_t offset = address - segment.draft->origin().address;
    if (offset < segment.heap_bytes && size <= segment.heap_bytes - offset) return {borrow(segment), offset};
  }
  return in(find(Lookup::address, address));
}

bool Finder::in_live_page(uint64_t id) const {
  const TablePage* page = table_->find_page(Lookup::id, id);
  return page != nullptr && page->summary().first_seq >= view_->begin_seq() &&
         any_holds(page->summary().ids, id);
}

RowRef Finder::search_later(const Segment& segment, uint64_t id,
                            const std::function<RowRef(const SegmentRef&)>& search) {
  if (segment.end_seq() >= view_->committed_end_seq()) return {};
  // A stream that is being written goes on in the very next one.
  const SegmentRef next = find(Lookup::seq, segment.end_seq());
  if (RowRef found = next && any_holds(next->parents, id) ? search(next) : RowRef{}) return found;
  const uint64_t after = next ? next->serial : segment.serial;
  for (const PageRef& page : table_->pages_from(after + 1)) {
    if (!any_holds(page->summary().parents, id)) continue;
    const auto list = open(*page);
    for (const SegmentRef& later : list->segments()) {
      if (later->serial <= after || !any_holds(later->parents, id)) continue;
      if (RowRef found = search(later)) return found;
    }
  }
  return {};
}

}  // namespace replaydb
