#pragma once

#include "write/segment_cutter.h"

namespace replaydb {

// Frees the space of dropped steps, by rewriting the last segments with holes in their heaps and gaps in
// their rows. Serials give segments their order, so a vacuum must replace all segments from some segment on.
// For one thread, which holds the commit lock for write().
class Vacuum {
 public:
  enum class Urgency {
    saves_space,          // the vacuum must free more than it copies
    instead_of_eviction,  // it must free a sixteenth of what it copies, and may leave rows out too
  };

  // Chooses among the segments from `first_serial` on, by an estimate. Chooses none unless enough would be
  // freed.
  Vacuum(const Snapshot& snapshot, Urgency urgency, uint64_t first_serial = 0);

  [[nodiscard]] bool has_work() const { return !chosen_.empty(); }
  // `edit` must start from the constructor's snapshot, and `rows` must read that snapshot. Segments that turn
  // out not to be worth rewriting are skipped. Returns the serial from which the next Vacuum should look if
  // any were skipped, and otherwise zero.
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
  std::vector<SegmentRef> chosen_;  // the last segment first
};

}  // namespace replaydb
