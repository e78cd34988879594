#pragma once

#include <span>

#include "read/segment.h"
#include "write/edit.h"

namespace replaydb {

// Steps that go into a segment: a draft, or a committed segment that is being merged.
struct SegmentPart {
  const SegmentEntry* entry;
  const std::byte* rows;
  const std::byte* heap;

  static SegmentPart of(const Draft& draft) { return {&draft, draft.row_data.get(), draft.heap_data.get()}; }
};

// A segment's bytes. The heap stays where the parts have it, since tiles are stored as they are.
struct SegmentImage {
  Bytes rows;
  std::vector<ByteSpan> heap;
};

// Lays consecutive parts out as one segment, with links, directories and checksums, and puts it in `edit`.
SegmentEntry put_segment(Edit& edit, std::span<const SegmentPart> parts, SegmentImage& image);

}  // namespace replaydb
