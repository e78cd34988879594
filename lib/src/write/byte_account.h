#pragma once

#include <map>

#include "gather/rows.h"
#include "write/live_segments.h"

// The one account of the bytes that steps cost, which max_disk, prune, stats and info all use. A step costs
// its share of its segment, and what its updates take. A dropped step costs what has not been freed of those.
// Evicted steps cost nothing, although the oldest segment, the oldest overlays and the journal go a little
// later. Each object is for one thread.
namespace replaydb {

// What segments cost while their oldest steps are taken away. Each call's `seq` is at least the last one's.
class SegmentBytes {
 public:
  explicit SegmentBytes(LiveSegments segments, StepSet dropped = {});

  // Of the steps from `seq` on, with the frames that they need of earlier segments.
  uint64_t from(uint64_t seq);
  // The first seq up to `last` from which on the steps cost at most `limit`, or else `last`.
  uint64_t first_within(uint64_t limit, uint64_t seq, uint64_t last);

 private:
  void move_to(uint64_t seq);
  [[nodiscard]] uint64_t head_steps_from(uint64_t seq) const;

  LiveSegments rest_;  // from the oldest segment that has a step
  StepSet dropped_;
  uint64_t rest_bytes_ = 0;
  SerialSet borrowed_;  // the addresses of earlier segments that the rest needs
  // The oldest of the rest. Its rows share its bytes, but not the dropped ones once their tiles have gone.
  bool is_head_vacuumed_ = false;
  uint64_t head_bytes_ = 0;
  uint64_t head_steps_ = 1;
  uint64_t head_end_seq_ = 0;
};

// What the cells of the snapshot's committed steps cost, by column. Blobs come on top.
std::vector<uint64_t> cell_bytes_by_column(const Snapshot& snapshot);
// What the snapshot's steps cost. An update counts once it is committed.
uint64_t live_bytes(const Snapshot& snapshot);
uint64_t committed_live_bytes(const Snapshot& snapshot);  // as if the snapshot had no write buffers

// max_disk never evicts this step, whatever it costs.
inline uint64_t newest_step(const StepSet& dropped, const Version& version) {
  return first_kept(dropped, version.begin_seq, version.end_seq, 1);
}

// Takes the oldest committed steps of a snapshot away, on paper, until the rest fit a limit.
class EvictionPlan {
 public:
  explicit EvictionPlan(Rows& rows);  // they use the snapshot, and must outlive the plan

  // Counts the blobs of steps that are gone already as freed. It reads every pack's rows.
  void free_all_dead_blobs();
  void evict_until(uint64_t limit, uint64_t last);  // it stops at `last`

  [[nodiscard]] uint64_t begin_seq() const { return begin_seq_; }
  [[nodiscard]] uint64_t bytes() { return segments_.from(begin_seq_) + update_bytes(); }
  // The packs that must be written anew for bytes() to come true.
  [[nodiscard]] std::vector<uint64_t> packs_to_rewrite() const;

 private:
  // The blobs of a pack that stay. Steps may share a blob, so `bytes` falls in proportion to `weight`.
  struct Survivors {
    uint64_t bytes = 0;
    uint64_t weight = 0;
    [[nodiscard]] uint64_t cost() const { return weight == 0 ? 0 : bytes + kPageBytes; }
  };

  [[nodiscard]] uint64_t update_bytes() const;
  void count_survivors(uint64_t pack, bool unless_whole);
  void evict_blob(const BlobCell& cell);
  void evict_next();

  Rows& rows_;
  const Snapshot& snapshot_;
  SegmentBytes segments_;
  uint64_t begin_seq_;
  std::vector<std::pair<const ColumnSpec*, OverlayShape>> updated_;
  uint64_t cell_shares_ = 0;
  uint64_t pack_bytes_;
  std::map<uint64_t, Survivors> packs_;  // by serial
};

}  // namespace replaydb
