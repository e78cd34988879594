#pragma once

#include "read/rows.h"
#include "write/edit.h"

namespace replaydb {

// Frees the frames of dropped steps, by writing the last segments anew with holes in their heaps. Serials
// give segments their order, so it can only replace all from some segment on. For one thread.
class Thinner {
 public:
  enum class Urgency {
    saves_space,          // it must free more than it copies
    instead_of_eviction,  // it must free a sixteenth of that
  };

  // Chooses segments from that serial on, by an estimate: none, unless that frees enough.
  Thinner(const ReadView& view, Urgency urgency, uint64_t first_serial = 0);

  [[nodiscard]] bool has_work() const { return !chosen_.empty(); }
  // The Edit starts from that view, and `rows` use it. It leaves out the segments that do not pay after all.
  // If it did, it returns the serial from which on the next Thinner should look, and otherwise zero.
  uint64_t write(Edit& edit, Rows& rows) const;

 private:
  struct Plan {
    SerialSet holes;
    uint32_t thinned_rows = 0;
  };

  [[nodiscard]] uint64_t most_copied_bytes() const;
  [[nodiscard]] uint64_t dropped_rows(const Segment& segment) const;
  [[nodiscard]] std::vector<Plan> find_holes(Rows& rows) const;

  const ReadView& view_;
  const Urgency urgency_;
  SerialSet reserved_;              // the addresses that uncommitted rows may refer to
  std::vector<SegmentRef> chosen_;  // the last one first
};

// Visits the committed segments that have live or dropped steps, the last one first, each with the bytes of
// its heap that no live step needs. It reads all their tiles.
void each_unneeded_heap(Rows& rows, const std::function<void(const Segment&, uint64_t bytes)>& visit);

}  // namespace replaydb
