#pragma once

#include <span>

#include "read/segment.h"

namespace replaydb {

// Steps that go into a segment: a draft, or a committed segment that is being merged.
struct SegmentPart {
  const SegmentEntry* entry;
  const std::byte* rows;
  const std::byte* heap;

  static SegmentPart of(const Draft& draft) {
    return {&draft, draft.row_data.data(), draft.heap_data.data()};
  }
};

// Lays consecutive parts out as one segment in `image`, with links, directories and checksums.
SegmentEntry build_segment(std::span<const SegmentPart> parts, uint64_t serial, uint64_t page_bytes,
                           Bytes& image);

}  // namespace replaydb
