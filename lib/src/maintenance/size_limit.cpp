#include "maintenance/size_limit.h"

#include "write/byte_account.h"
#include "write/thinner.h"

namespace replaydb {
namespace {

// What a rewrite frees of the segments from a seq on. Each call's seq is at least the last one's.
class DroppedBytes {
 public:
  explicit DroppedBytes(Rows& rows) : dropped_(rows.view().dropped()) {
    each_unneeded_heap(rows, [&](const Segment& segment, uint64_t heap_bytes) {
      const uint64_t bytes =
          heap_bytes + dropped_.count(segment.first_seq, segment.end_seq()) * segment.row_bytes;
      if (bytes == 0) return;
      segments_.push_back({segment.first_seq, segment.end_seq(), segment.disk_bytes(), bytes});
      total_ += bytes;
    });
  }

  int64_t operator()(uint64_t seq) {
    for (; !segments_.empty() && segments_.back().end_seq <= seq; segments_.pop_back())
      total_ -= segments_.back().freed_bytes;
    if (segments_.empty() || seq <= segments_.back().first_seq) return static_cast<int64_t>(total_);
    // The account shares the oldest segment among all its rows, but only the live rows will be left.
    const auto [first_seq, end_seq, disk_bytes, freed_bytes] = segments_.back();
    const auto live_from = [this, end = end_seq](uint64_t from) {
      return end - from - dropped_.count(from, end);
    };
    const uint64_t charged = disk_bytes * (end_seq - seq) / (end_seq - first_seq);
    const uint64_t left =
        (disk_bytes - freed_bytes) * live_from(seq) / std::max<uint64_t>(live_from(first_seq), 1);
    return static_cast<int64_t>(total_ - freed_bytes + charged - left);
  }

 private:
  struct Thinnable {
    uint64_t first_seq;
    uint64_t end_seq;
    uint64_t disk_bytes;
    uint64_t freed_bytes;
  };

  const StepSet& dropped_;
  std::vector<Thinnable> segments_;  // the oldest last
  uint64_t total_ = 0;
};

}  // namespace

SizePlan plan_size(Scanner& scanner, uint64_t max_size) {
  const ReadView& view = scanner.view();
  if (live_bytes(view) <= max_size) return {view.begin_seq()};
  EvictionPlan in_place(scanner.rows());
  in_place.free_all_dead_blobs();
  EvictionPlan rewritten = in_place;
  in_place.evict_until(max_size, view.end_seq());
  if (view.version().changes.dropped_steps > 0) {
    // What steps take once they are encoded anew is an estimate, so some room stays free.
    rewritten.evict_until(max_size - max_size / 64, view.end_seq(), DroppedBytes(scanner.rows()));
    const auto steps_from = [&](uint64_t seq) { return view.size() - view.live().position_of(seq); };
    // A rewrite needs room for a copy, so it must save more than a few steps.
    const uint64_t steps = steps_from(rewritten.begin_seq());
    const uint64_t least_saved = steps == view.size() ? 0 : steps / 32;
    if (steps > steps_from(in_place.begin_seq()) + least_saved) return {rewritten.begin_seq(), true};
  }
  return {in_place.begin_seq(), false, in_place.packs_to_rewrite()};
}

}  // namespace replaydb
