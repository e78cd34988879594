#include "snapshot/snapshot.h"

namespace replaydb {

Snapshot::Snapshot(StateRef state, std::vector<BufferExtent> write_buffers, uint64_t rows_committed)
    : state_(std::move(state)),
      write_buffers_(std::move(write_buffers)),
      segments_(write_buffers_.empty() ? nullptr : new Segment[write_buffers_.size()]),
      rows_committed_(rows_committed),
      committed_end_seq_(version().end_seq),
      end_seq_(committed_end_seq_) {
  for (size_t i = 0; const auto& [write_buffer, fill] : write_buffers_) {
    invariant(write_buffer->origin().generation == generation(),
              "a snapshot's write buffers are of its generation");
    Segment& segment = segments_[i++];
    segment.write_buffer = write_buffer.get();
    segment.buffered = {write_buffer->rows(), write_buffer->heap()};
    updated_.add(fill.updated);
    segment.first_seq = std::exchange(end_seq_, end_seq_ + fill.rows);
    segment.rows = fill.rows;
    segment.row_bytes = write_buffer->row_bytes();
    segment.heap_bytes = fill.heap_bytes;
    segment.starts = fill.starts;
    segment.longest_episode = fill.longest_episode;
    segment.longest_stream = fill.longest_stream;
  }
  begin_seq_ = first_kept(dropped(), version().begin_seq, end_seq_, state_->capacity());
  size_ = live().size();
  updated_.add(changes().journal.columns);
  updated_.add(changes().overlays->columns);
}

std::vector<ColumnUse> Snapshot::committed_uses() const {
  std::vector<ColumnUse> uses;
  const auto needs_a_look = [&](const SegmentSummary& block) {
    if (block.first_seq < begin_seq_) return block.end_seq > begin_seq_;
    for (const ColumnUse& use : block.uses) add_use(uses, use);
    return false;
  };
  each_segment(needs_a_look, [&](const SegmentRef& segment) {
    for (const ColumnUse& use : segment->uses)
      add_use(uses, {use.column, use.codecs, live_share(*segment, use.stored_bytes),
                     live_share(*segment, use.variable_bytes)});
  });
  return uses;
}

void Snapshot::each_segment(const std::function<bool(const SegmentSummary&)>& wanted,
                            const std::function<void(const SegmentRef&)>& visit) const {
  for (const BlockRef& block : table().blocks()) {
    if (!wanted(block->summary())) continue;
    const auto list = table().open(*block);
    for (const SegmentRef& segment : list->segments()) visit(segment);
  }
  for (const Segment& segment : buffered_segments()) visit(borrow(segment));
}

}  // namespace replaydb
