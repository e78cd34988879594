#include "format/segment_format.h"

#include <gtest/gtest.h>

namespace replaydb::test {

TEST(SegmentEntries, SpansMustCoverTheHeap) {
  SegmentEntry entry;
  entry.row_bytes = sizeof(RowHeader);
  entry.heap_bytes = 100;
  entry.heap = {{1000, 1100, 900, 0}};
  EXPECT_TRUE(entry.is_valid());
  entry.heap[0].end = 1050;
  EXPECT_FALSE(entry.is_valid());
}

}  // namespace replaydb::test
