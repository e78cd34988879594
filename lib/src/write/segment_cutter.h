#pragma once

#include "gather/rows.h"
#include "write/segment_builder.h"

namespace replaydb {

// Returns the addresses of the tiles that the live steps among `seqs` need, including key tiles.
SerialSet needed_tiles(Rows& rows, const SegmentRef& segment, SerialSet::Range seqs);

// Rewrites consecutive segments without some of their tiles and rows. A segment ends where rows are left out,
// and neighbours become one segment, so that the table does not fill with small segments. For the thread that
// owns the Edit, under the commit lock.
class SegmentCutter {
 public:
  struct Cuts {
    SerialSet holes;  // the addresses to leave out, including the segment's existing holes
    SerialSet gaps;   // the seqs of dropped rows
    // True if no tile is kept for the sake of an uncommitted step. Only such a segment may get gaps.
    bool is_settled = false;
  };

  // `rows` must read the snapshot that `edit` starts from. The caller takes the old segments out of `edit`.
  SegmentCutter(Edit& edit, Rows& rows);

  void add(const SegmentRef& segment, const Cuts& cuts);
  void finish();

 private:
  // Consecutive rows, the gap after them, and their share of the heap.
  struct Piece {
    SegmentEntry entry;
    Bytes bytes;
  };

  void append(Piece piece);

  Edit& edit_;
  Rows& rows_;
  const uint64_t most_bytes_;
  std::vector<Piece> waiting_;
  uint64_t bytes_ = 0;
  SerialSet holes_;
  SegmentImage image_;
};

}  // namespace replaydb
