#pragma once

#include <span>

#include "lmdb/edit.h"
#include "table/segment.h"

// Lays steps out as a segment. For the thread that owns the Edit, under the commit lock.
namespace replaydb {

// Steps that go into a segment: a write buffer, or a committed segment that is being merged.
struct SegmentInput {
  SegmentEntry entry;
  const std::byte* rows;
  const std::byte* heap;

  static SegmentInput of(const WriteBuffer& write_buffer, uint64_t first_seq) {
    SegmentInput input{write_buffer.entry(), write_buffer.rows(), write_buffer.heap()};
    input.entry.first_seq = first_seq;
    return input;
  }
};

// A segment's bytes. `heap` points into the inputs, since tiles are stored as they are.
struct SegmentImage {
  Bytes rows;
  std::vector<ByteSpan> heap;
};

// Lays consecutive inputs out as one segment, with links, directories and checksums, and puts the segment in
// `edit`. The returned segment has no file offset yet.
SegmentRef put_segment(Edit& edit, std::span<const SegmentInput> inputs, SegmentImage& image);

}  // namespace replaydb
