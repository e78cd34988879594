#include "gather/finder.h"

namespace replaydb {

void Finder::use(const Snapshot* snapshot) {
  snapshot_ = snapshot;
  table_ = snapshot != nullptr ? &snapshot->table() : nullptr;
  if (std::exchange(segments_read_, 0) > 0) recent_ = {};
  if (std::exchange(recent_block_, nullptr) != nullptr) recent_list_.reset();
}

SegmentRef Finder::find_in_block(const TableBlock& block, Lookup by, uint64_t key) {
  if (!has_key(block.summary(), block.summary().end_seq, by, key)) return nullptr;
  if (recent_block_ != &block && !table_->would_keep(block)) {
    for (const SegmentRef& segment : recent_) {
      if (segment && has_key(*segment, segment->end_seq(), by, key)) return segment;
    }
    if (SegmentRef segment = table_->read_segment(block, by, key))
      return recent_[segments_read_++ % recent_.size()] = std::move(segment);
  }
  return *open(block)->find(by, key);
}

std::shared_ptr<const SegmentList> Finder::open(const TableBlock& block) {
  if (block.resident() != nullptr) return table_->open(block);
  if (recent_block_ != &block) {
    recent_list_ = table_->open(block);
    recent_block_ = &block;
  }
  return recent_list_;
}

RowRef Finder::other_row_at(uint64_t seq) {
  SegmentRef segment = seq >= snapshot_->committed_end_seq() ? buffer_at(seq) : find(Lookup::seq, seq);
  invariant(segment != nullptr, "each step of a snapshot has a segment");
  const auto row = static_cast<uint32_t>(seq - segment->first_seq);
  return {std::move(segment), row};
}

RowRef Finder::search_row_of(uint64_t id) {
  SegmentRef segment = find(Lookup::id, id);
  const IdSpan* span = segment ? segment->span_of_id(id) : nullptr;
  if (span == nullptr) return buffered_row_of(id);
  if (span->row != IdSpan::kScattered) id_less_seq_ = span->first - (segment->first_seq + span->row);
  return {std::move(segment), span->row_of(id)};
}

SegmentRef Finder::buffer_at(uint64_t seq) const {
  const auto write_buffers = snapshot_->buffered_segments();
  const auto found = std::ranges::upper_bound(write_buffers, seq, {}, &Segment::end_seq);
  invariant(found != write_buffers.end(), "a step lies within its snapshot");
  return borrow(*found);
}

RowRef Finder::buffered_row_of(uint64_t id) const {
  for (size_t i = 0; const auto& [write_buffer, fill] : snapshot_->write_buffers()) {
    const Segment& segment = snapshot_->buffered_segments()[i++];
    if (id - fill.first_id < fill.rows) return {borrow(segment), static_cast<uint32_t>(id - fill.first_id)};
  }
  return {};
}

Finder::HeapRef Finder::other_heap_at(uint64_t address, size_t size) {
  for (const Segment& segment : snapshot_->buffered_segments()) {
    const uint64_t offset = address - segment.write_buffer->origin().address;
    if (offset < segment.heap_bytes && size <= segment.heap_bytes - offset) return {borrow(segment), offset};
  }
  SegmentRef segment = find(Lookup::address, address);
  const HeapSpan* span = segment ? segment->span_of_address(address, size) : nullptr;
  if (span == nullptr) return {};
  const size_t offset = segment->offset_in_heap(*span, address);
  return {std::move(segment), offset};
}

bool Finder::is_surely_not_evicted(uint64_t id) const {
  const TableBlock* block = table_->find_block(Lookup::id, id);
  return block != nullptr && block->summary().first_seq >= snapshot_->begin_seq() &&
         any_holds(block->summary().ids, id);
}

RowRef Finder::search_later(const Segment& segment, uint64_t id,
                            const std::function<RowRef(const SegmentRef&)>& search) {
  if (segment.end_seq() >= snapshot_->committed_end_seq()) return {};
  // An active stream continues in the very next segment, so that segment is tried first.
  const SegmentRef next = find(Lookup::seq, segment.end_seq());
  if (RowRef found = next && any_holds(next->parents, id) ? search(next) : RowRef{}) return found;
  const uint64_t after = next ? next->serial : segment.serial;
  for (const BlockRef& block : table_->blocks_from(after + 1)) {
    if (!any_holds(block->summary().parents, id)) continue;
    const auto list = open(*block);
    const auto& segments = list->segments();
    const auto first = std::ranges::upper_bound(segments, after, {}, &Segment::serial);
    for (const SegmentRef& later : std::span(first, segments.end())) {
      if (!any_holds(later->parents, id)) continue;
      if (RowRef found = search(later)) return found;
    }
  }
  return {};
}

}  // namespace replaydb
