#pragma once

#include "gather/rows.h"
#include "write/segment_builder.h"

namespace replaydb {

// The addresses of the tiles that the live steps among those rows have, with their keys.
SerialSet needed_tiles(Rows& rows, const SegmentRef& segment, SerialSet::Range seqs);

// Writes consecutive segments anew, without some of their tiles and rows. A segment ends where rows are left
// out, and neighbours become one segment, so that the table does not fill with small ones. For the thread
// that has the Edit.
class SegmentCutter {
 public:
  struct Cuts {
    SerialSet holes;  // addresses, with the holes that the segment has already
    SerialSet gaps;   // the seqs of dropped rows
    // Whether no tile stays for the sake of an uncommitted step. Only such a segment may get gaps.
    bool is_settled = false;
  };

  // `rows` use the snapshot that the Edit starts from. The caller takes the old segments out of the Edit.
  SegmentCutter(Edit& edit, Rows& rows);

  void add(const SegmentRef& segment, const Cuts& cuts);
  void finish();

 private:
  // Rows, the gap after them, and a part of the heap.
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
