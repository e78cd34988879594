#include "read/segment.h"

#include <algorithm>

#include "read/cache.h"

namespace replaydb {

Segment::~Segment() {
  drop(Section::rows);
  drop(Section::heap);
}

void Segment::drop(Section section) const { delete cached[static_cast<size_t>(section)].exchange(nullptr); }

void fail_segment(const Segment& segment, std::string_view what) {
  throw SegmentError(fmt::format("segment {}: {}", segment.serial, what), segment.serial);
}

Draft::Draft(const PagePool& pool, size_t target_bytes, size_t bytes_per_row, uint64_t address)
    : target(target_bytes),
      row_data(pool.lend(target_bytes + bytes_per_row)),
      heap_data(pool.lend(target_bytes + kLargestTile)) {
  is_draft = true;
  row_bytes = bytes_per_row;
  heap = {{address, address, address, 0}};
}

void Draft::append_tile(ByteSpan tile, size_t leaf) {
  use(leaf).stored_bytes += tile.size();
  copy_bytes(heap_data.get() + heap_bytes, tile);
  heap_bytes += tile.size();
  heap[0].end += tile.size();
}

void Draft::append_row(ByteSpan bytes, uint64_t needs_from) {
  const auto header = load<RowHeader>(bytes.data());
  copy_bytes(row(rows++), bytes);
  heap[0].needs_from = std::min(heap[0].needs_from, needs_from);
  starts += header.is_first != 0 || header.previous == kNoId ? 1 : 0;
  longest_episode = std::max<uint16_t>(longest_episode, header.time_in_episode);
  longest_stream = std::max<uint16_t>(longest_stream, header.time_in_stream);
}

void Draft::seal() {
  sealed = true;
  // An earlier draft may have filled more of these pages.
  discard_tail(row_data.get(), size_t{rows} * row_bytes, target + row_bytes);
  discard_tail(heap_data.get(), heap_bytes, target + kLargestTile);
}

LeafUse& Draft::use(size_t leaf) {
  const auto found = std::ranges::lower_bound(uses, leaf, {}, &LeafUse::leaf);
  return found != uses.end() && found->leaf == leaf ? *found
                                                    : *uses.insert(found, {static_cast<uint32_t>(leaf)});
}

}  // namespace replaydb
