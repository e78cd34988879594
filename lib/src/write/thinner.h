#pragma once

#include "read/rows.h"
#include "write/edit.h"

namespace replaydb {

// Frees the frames of dropped steps, by writing the last segments anew with holes in their heaps. Serials
// give segments their order, so it can only replace all from some segment on. For one thread.
class Thinner {
 public:
  // Chooses segments from that serial on, by an estimate: none, unless that frees more than it copies.
  Thinner(const ReadView& view, uint64_t first_serial);

  [[nodiscard]] bool has_work() const { return !chosen_.empty(); }
  // The Edit starts from that view, and `rows` use it. It leaves out the segments that do not pay after all.
  // If it did, it returns the serial from which on the next Thinner should look, and otherwise zero.
  uint64_t write(Edit& edit, Rows& rows) const;

 private:
  struct Plan {
    SerialSet holes;
    uint32_t thinned_rows = 0;
  };

  [[nodiscard]] uint64_t dropped_rows(const Segment& segment) const;
  [[nodiscard]] std::vector<Plan> find_holes(Rows& rows) const;

  const ReadView& view_;
  SerialSet reserved_;              // the addresses that uncommitted rows may refer to
  std::vector<SegmentRef> chosen_;  // the last one first
};

}  // namespace replaydb
