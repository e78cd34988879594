#include "maintenance/size_limit.h"

#include "base/waiting.h"
#include "updates/update_writer.h"
#include "write/byte_account.h"
#include "write/segment_cutter.h"

namespace replaydb {
namespace {

// Estimates the bytes that a late column will take once a rewrite has renumbered the live steps. The steps
// must be passed newest first.
class LateBytes {
 public:
  explicit LateBytes(const ColumnSpec& column) : column_(&column), shape_(cell_bytes(column)) {}

  double of_step(Rows& rows, uint64_t seq) {
    // An overlay may begin anywhere, and has room for all its steps up to the last step that has a cell.
    if (rows.updates().find_cell(*column_, seq) != nullptr) cells_left_ = uint64_t{1} << shape_.overlay_bits;
    if (cells_left_ == 0) return 0;
    --cells_left_;
    auto bytes = static_cast<double>(shape_.line_bytes) / (1U << shape_.line_bits);
    if (const auto blob = rows.updates().find_blob_cell(*column_, seq)) {
      const std::pair place(blob->pack, blob->offset);
      bytes += 3 * sizeof(PackRow);  // with its share of the pack's last page
      if (std::exchange(last_blob_, place) != place) bytes += blob->size;
    }
    return bytes;
  }

 private:
  const ColumnSpec* column_;
  OverlayShape shape_;
  uint64_t cells_left_ = 0;
  std::pair<uint64_t, uint32_t> last_blob_;
};

// Returns the oldest seq such that the live steps from there on should fit `limit` after a rewrite. It reads
// all the tiles of those steps.
uint64_t first_that_fits_anew(Rows& rows, uint64_t limit) {
  const Snapshot& snapshot = rows.snapshot();
  std::vector<LateBytes> late(snapshot.schema()->late_columns().begin(),
                              snapshot.schema()->late_columns().end());
  // Frames may compress less than they did, and each value's last page is partly empty.
  double room = 0.97 * static_cast<double>(limit) - static_cast<double>(kPageBytes * (1 + late.size()));
  LiveSegments segments(snapshot.table());
  Version unused = snapshot.version();
  SerialSet needed;
  uint64_t first = snapshot.end_seq();
  for (SegmentRef segment; (segment = segments.back()) && segment->end_seq() > snapshot.begin_seq();
       segments.pop_back(unused)) {
    check_interrupt();
    const uint64_t begin = std::max(snapshot.begin_seq(), segment->first_seq);
    const uint64_t end = std::max(begin, segment->end_of_rows());
    needed.add(needed_tiles(rows, segment, {begin, end}));
    const SerialSet stored = segment->stored_addresses();
    const auto heap_bytes = static_cast<double>(stored.size() - stored.without(needed).size());
    needed = needed.without(stored);
    const uint64_t steps = end - begin - snapshot.dropped().count(begin, end);
    // A segment without live steps may still hold frames of the step that was counted last.
    if (steps == 0 && (room -= heap_bytes) < 0) return std::min(first + 1, snapshot.end_seq());
    for (uint64_t seq = end; seq-- > begin;) {
      if (snapshot.dropped().contains(seq)) continue;
      // Without the dropped steps, ids no longer follow each other, and need a directory.
      room -= static_cast<double>(segment->row_bytes + sizeof(DirectoryEntry)) +
              heap_bytes / static_cast<double>(steps);
      for (LateBytes& field : late) room -= field.of_step(rows, seq);
      if (room < 0) return first;
      first = seq;
    }
  }
  return first;
}

}  // namespace

SizePlan plan_size(Scanner& scanner, uint64_t max_size) {
  const Snapshot& snapshot = scanner.snapshot();
  if (live_bytes(snapshot) <= max_size) return {snapshot.begin_seq()};
  EvictionPlan in_place(scanner.rows());
  in_place.free_all_dead_blobs();
  in_place.evict_until(max_size, snapshot.end_seq());
  if (snapshot.version().changes.dropped_steps > 0 && in_place.begin_seq() > snapshot.begin_seq()) {
    const uint64_t begin_seq = first_that_fits_anew(scanner.rows(), max_size);
    const auto steps_from = [&](uint64_t seq) { return snapshot.size() - snapshot.live().position_of(seq); };
    // A rewrite needs room for a copy, so it must save more than a few steps.
    const uint64_t steps = steps_from(begin_seq);
    const uint64_t least_saved = steps == snapshot.size() ? 0 : steps / 32;
    if (steps > steps_from(in_place.begin_seq()) + least_saved) return {begin_seq, true};
  }
  return {in_place.begin_seq(), false, in_place.packs_to_rewrite()};
}

}  // namespace replaydb
