#pragma once

#include <map>

#include "gather/rows.h"
#include "write/live_segments.h"

// Computes the bytes that steps cost on disk, in one way for max_disk, prune, stats and info. A step costs
// its share of its segment, plus the bytes of its updates. A dropped step costs whichever of those bytes have
// not been freed. Evicted steps cost nothing, although the oldest segment, the oldest overlays and the
// journal are freed a little later. Each object is for one thread.
namespace replaydb {

// Tracks what segments cost while their oldest steps are taken away. `seq` may never decrease from one call
// to the next.
class SegmentBytes {
 public:
  explicit SegmentBytes(LiveSegments segments, StepSet dropped = {});

  // Returns the cost of the steps from `seq` on, including the frames that they need from earlier segments.
  uint64_t from(uint64_t seq);
  // Returns the first seq between `seq` and `last` from which on the steps cost at most `limit`, or else
  // `last`.
  uint64_t first_within(uint64_t limit, uint64_t seq, uint64_t last);

 private:
  void move_to(uint64_t seq);
  [[nodiscard]] uint64_t head_steps_from(uint64_t seq) const;

  LiveSegments rest_;  // from the oldest segment that has a step
  StepSet dropped_;
  uint64_t rest_bytes_ = 0;
  SerialSet borrowed_;  // the addresses in earlier segments that `rest_` needs
  // The head is the oldest segment of `rest_`. Its rows share its bytes equally, except that dropped rows pay
  // nothing once a vacuum has freed their tiles.
  bool is_head_vacuumed_ = false;
  uint64_t head_bytes_ = 0;
  uint64_t head_steps_ = 1;
  uint64_t head_end_seq_ = 0;
};

// Returns what the cells of the snapshot's committed steps cost, by column. Blobs are not included.
std::vector<uint64_t> cell_bytes_by_column(const Snapshot& snapshot);
// Returns what the snapshot's steps cost. An update counts once it is committed.
uint64_t live_bytes(const Snapshot& snapshot);
uint64_t committed_live_bytes(const Snapshot& snapshot);  // as if the snapshot had no write buffers

// Returns the seq of the newest live step, which max_disk never evicts, whatever it costs.
inline uint64_t newest_step(const StepSet& dropped, const Version& version) {
  return first_kept(dropped, version.begin_seq, version.end_seq, 1);
}

// Works out how many of a snapshot's oldest committed steps must be evicted for the rest to fit a limit. The
// plan changes nothing in the store.
class EvictionPlan {
 public:
  // Plans for the snapshot that `rows` reads. `rows` must outlive the plan.
  explicit EvictionPlan(Rows& rows);

  // Counts the blobs of evicted and dropped steps as freed. This reads every pack's rows.
  void free_all_dead_blobs();
  void evict_until(uint64_t limit, uint64_t last);  // never evicts step `last`

  [[nodiscard]] uint64_t begin_seq() const { return begin_seq_; }
  [[nodiscard]] uint64_t bytes() { return segments_.from(begin_seq_) + update_bytes(); }
  // Returns the packs that must be rewritten for the store to shrink to bytes().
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
