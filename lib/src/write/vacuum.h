#pragma once

#include "write/segment_cutter.h"

namespace replaydb {

// Frees what dropped steps take, by writing the last segments anew with holes and gaps. Serials
// give segments their order, so it can only replace all from some segment on. For one thread.
class Vacuum {
 public:
  enum class Urgency {
    saves_space,          // it must free more than it copies
    instead_of_eviction,  // it must free a sixteenth of that, and it leaves rows out too
  };

  // Chooses segments from that serial on, by an estimate: none, unless that frees enough.
  Vacuum(const Snapshot& snapshot, Urgency urgency, uint64_t first_serial = 0);

  [[nodiscard]] bool has_work() const { return !chosen_.empty(); }
  // The Edit starts from that snapshot, and `rows` use it. It leaves out the segments that do not pay after
  // all. If it did, it returns the serial from which on the next Vacuum should look, and otherwise zero.
  uint64_t write(Edit& edit, Rows& rows) const;

 private:
  [[nodiscard]] uint64_t most_copied_bytes() const;
  [[nodiscard]] uint64_t dropped_rows(const Segment& segment) const;
  [[nodiscard]] bool is_settled(const Segment& segment) const;
  [[nodiscard]] SerialSet gaps_in(const Segment& segment) const;
  [[nodiscard]] std::vector<SegmentCutter::Cuts> find_cuts(Rows& rows) const;

  const Snapshot& snapshot_;
  const Urgency urgency_;
  SerialSet reserved_;              // the addresses that uncommitted rows may refer to
  std::vector<SegmentRef> chosen_;  // the last one first
};

}  // namespace replaydb
