#include "snapshot/read_view.h"

namespace replaydb {

ReadView::ReadView(StateRef state, std::vector<DraftExtent> drafts, uint64_t rows_committed)
    : state_(std::move(state)),
      drafts_(std::move(drafts)),
      segments_(drafts_.empty() ? nullptr : new Segment[drafts_.size()]),
      rows_committed_(rows_committed),
      committed_end_seq_(version().end_seq),
      end_seq_(committed_end_seq_) {
  for (size_t i = 0; const auto& [draft, fill] : drafts_) {
    invariant(draft->origin().epoch == epoch(), "a view's drafts are of its epoch");
    Segment& segment = segments_[i++];
    segment.draft = draft.get();
    segment.in_ram = {draft->rows(), draft->heap()};
    updated_.add(fill.updated);
    segment.first_seq = std::exchange(end_seq_, end_seq_ + fill.rows);
    segment.rows = fill.rows;
    segment.row_bytes = draft->row_bytes();
    segment.heap_bytes = fill.heap_bytes;
    segment.starts = fill.starts;
    segment.longest_episode = fill.longest_episode;
    segment.longest_stream = fill.longest_stream;
  }
  begin_seq_ = first_kept(dropped(), version().begin_seq, end_seq_, state_->capacity());
  size_ = live().size();
  updated_.add(changes().journal.leaves);
  updated_.add(changes().sheets->leaves);
}

std::vector<LeafUse> ReadView::committed_uses() const {
  std::vector<LeafUse> uses;
  const auto needs_a_look = [&](const SegmentSummary& page) {
    if (page.first_seq < begin_seq_) return page.end_seq > begin_seq_;
    for (const LeafUse& use : page.uses) add_use(uses, use);
    return false;
  };
  each_segment(needs_a_look, [&](const SegmentRef& segment) {
    for (const LeafUse& use : segment->uses)
      add_use(uses, {use.leaf, use.codecs, live_share(*segment, use.stored_bytes),
                     live_share(*segment, use.variable_bytes)});
  });
  return uses;
}

void ReadView::each_segment(const std::function<bool(const SegmentSummary&)>& wanted,
                            const std::function<void(const SegmentRef&)>& visit) const {
  for (const PageRef& page : table().pages()) {
    if (!wanted(page->summary())) continue;
    const auto list = table().open(*page);
    for (const SegmentRef& segment : list->segments()) visit(segment);
  }
  for (const Segment& segment : draft_segments()) visit(borrow(segment));
}

}  // namespace replaydb
