#pragma once

#include <span>

#include "lmdb/edit.h"
#include "table/segment.h"

// Lays steps out as a segment, in the thread that has the Edit.
namespace replaydb {

// Steps that go into a segment: a write buffer, or a committed segment that is being merged.
struct SegmentInput {
  SegmentEntry entry;
  const std::byte* rows;
  const std::byte* heap;

  static SegmentInput of(const WriteBuffer& write_buffer, uint64_t first_seq) {
    SegmentInput part{write_buffer.entry(), write_buffer.rows(), write_buffer.heap()};
    part.entry.first_seq = first_seq;
    return part;
  }
};

// A segment's bytes. The heap stays where the parts have it, since tiles are stored as they are.
struct SegmentImage {
  Bytes rows;
  std::vector<ByteSpan> heap;
};

// Lays consecutive parts out as one segment, with links, directories and checksums, and puts it in `edit`.
// The result has no place in the file yet.
SegmentRef put_segment(Edit& edit, std::span<const SegmentInput> parts, SegmentImage& image);

}  // namespace replaydb
