#include "write/vacuum.h"

#include "base/waiting.h"
#include "write/live_segments.h"

namespace replaydb {
namespace {

// Other writers wait for the commit lock during the copy, and the disk needs room for the copied bytes.
constexpr uint64_t kMaxCopiedBytes = 512 * kMiB;
// When the alternative is to evict live steps, freeing one byte is worth copying this many.
constexpr uint64_t kUrgentCopyRatio = 16;
constexpr uint64_t kMinFreedBytes = kChecked ? kKiB : 64 * kKiB;
constexpr size_t kMaxSegments = 4096;
// A gap ends its segment, whose last page is then partly empty.
constexpr uint64_t kMinGapBytes = kChecked ? 256 : 2 * kPageBytes;

// The segment's rows that lie in long runs of dropped steps. A run's first row stays, and shows that its
// stream went on.
SerialSet long_dropped_runs(const StepSet& dropped, const Segment& segment) {
  const uint64_t least_steps = kMinGapBytes / segment.row_bytes + 2;
  std::vector<SerialSet::Range> runs;
  dropped.each_run(segment.first_seq - std::min(segment.first_seq, least_steps),
                   segment.end_of_rows() + least_steps,
                   [&](uint64_t begin, uint64_t end) { runs.push_back({begin, end}); });
  SerialSet rows;
  for (const SerialSet joined = SerialSet::of(std::move(runs)); const auto [begin, end] : joined.ranges) {
    if (end - begin >= least_steps) rows.ranges.push_back({begin + 1, end});
  }
  return rows.within(segment.first_seq, segment.end_of_rows());
}

// Estimates the bytes that are saved by leaving the rows in `gaps` out.
uint64_t bytes_of_gaps(const SerialSet& gaps, const Segment& segment) {
  if (segment.rows > 0 && gaps.size() == segment.rows) return segment.disk_bytes() - segment.heap_bytes;
  uint64_t bytes = 0;
  for (const auto [begin, end] : gaps.ranges) {
    const uint64_t waste = begin > segment.first_seq && end < segment.end_of_rows() ? kMinGapBytes / 2 : 0;
    bytes += std::max((end - begin) * segment.row_bytes, waste) - waste;
  }
  return bytes;
}

// Returns the dropped steps among `seqs` that a live step continues, or may yet continue. Their rows must
// stay, since counting episodes reads them.
SerialSet open_ends_among(Rows& rows, const SegmentRef& segment, const SerialSet& seqs) {
  SerialSet open_ends;
  const auto check_run = [&](uint64_t seq, uint64_t end) {
    for (; seq < end; ++seq) {
      const RowRef place{segment, static_cast<uint32_t>(seq - segment->first_seq)};
      const RowRef next = rows.next(place, rows.header(place));
      if (!next || (!rows.snapshot().dropped().contains(next.seq()) && !rows.header(next).is_first))
        open_ends.add(seq);
    }
  };
  for (const auto [begin, end] : seqs.ranges)
    rows.snapshot().changes().drops->open_ends.each_run(begin, end, check_run);
  return open_ends;
}

// Keeps at most kMaxHoles holes: first those that include an existing hole, and then the largest.
SerialSet worth_listing(SerialSet holes, const SerialSet& existing) {
  if (holes.ranges.size() <= kMaxHoles) return holes;
  std::ranges::sort(holes.ranges, std::greater(), [&](const SerialSet::Range& hole) {
    return std::pair(!existing.within(hole.begin, hole.end).empty(), hole.end - hole.begin);
  });
  holes.ranges.resize(kMaxHoles);
  std::ranges::sort(holes.ranges, {}, &SerialSet::Range::begin);
  return holes;
}

// Finds how many of the last segments to rewrite for the largest gain. add() gets the last segment first.
struct Balance {
  bool is_urgent = false;
  uint64_t freed = 0;
  uint64_t copied = 0;
  uint64_t best_gain = 0;
  size_t count = 0;
  size_t best_count = 0;

  void add(const Segment& segment, uint64_t freed_bytes) {
    freed += freed_bytes;
    copied += segment.used_bytes() - std::min(segment.used_bytes(), freed_bytes);
    ++count;
    const uint64_t price = is_urgent && copied <= kMaxCopiedBytes ? copied / kUrgentCopyRatio : copied;
    if (freed < (is_urgent ? kPageBytes : kMinFreedBytes) || freed <= price + best_gain) return;
    best_gain = freed - price;
    best_count = count;
  }
};

}  // namespace

// The estimate reads no step, and assumes that a segment's steps are equal in size.
Vacuum::Vacuum(const Snapshot& snapshot, Urgency urgency, uint64_t first_serial)
    : snapshot_(snapshot), urgency_(urgency) {
  if (snapshot.schema()->framed.empty() && urgency == Urgency::saves_space) return;
  // A checkpoint holds the segments that are older than it, so rewriting them would store them twice.
  if (const SerialSet& held = snapshot.root().checkpoints; !held.empty() && urgency == Urgency::saves_space)
    first_serial = std::max(first_serial, held.ranges.back().end);
  for (const WriterSlot& writer : snapshot.root().writers)
    reserved_.add(SerialSet::between(writer.heap_floor, writer.heap_end));
  const uint64_t limit = most_copied_bytes();
  LiveSegments segments(snapshot.table());
  Version unused = snapshot.version();
  Balance balance{.is_urgent = urgency == Urgency::instead_of_eviction};
  double share = 0;  // the share of the heap to free; a segment without rows takes the next segment's
  while (const SegmentRef segment = segments.back()) {
    if (segment->end_seq() <= snapshot.version().begin_seq || segment->serial < first_serial) break;
    if (segment->rows > 0) {
      const uint64_t since =
          std::max<uint64_t>(dropped_rows(*segment), segment->vacuumed_rows) - segment->vacuumed_rows;
      share = since == 0 ? 0 : static_cast<double>(since) / (segment->rows - segment->vacuumed_rows);
    }
    const auto heap_bytes = static_cast<double>(segment->stored_addresses().without(reserved_).size());
    const uint64_t bytes =
        static_cast<uint64_t>(share * heap_bytes) + bytes_of_gaps(gaps_in(*segment), *segment);
    if (balance.copied + segment->used_bytes() > limit + bytes || chosen_.size() == kMaxSegments) break;
    balance.add(*segment, bytes);
    chosen_.push_back(segment);
    segments.pop_back(unused);
  }
  chosen_.resize(balance.best_count);
}

uint64_t Vacuum::most_copied_bytes() const {
  const uint64_t half_of_limit = snapshot_.root().max_disk.value_or(UINT64_MAX) / 2;
  uint64_t bytes = std::min(kMaxCopiedBytes, half_of_limit);
  // A longer copy would outlast the busy_timeout of another writer.
  if (urgency_ == Urgency::instead_of_eviction)
    bytes = snapshot_.root().writers.size() > 1 ? kMaxCopiedBytes : std::max(kMaxCopiedBytes, half_of_limit);
  std::error_code unknown;  // which counts as plenty
  return std::min(bytes, std::filesystem::space(snapshot_.directory(), unknown).available / 2);
}

uint64_t Vacuum::dropped_rows(const Segment& segment) const {
  return snapshot_.dropped().count(segment.first_seq, segment.end_of_rows());
}

bool Vacuum::is_settled(const Segment& segment) const {
  const SerialSet stored = segment.stored_addresses();
  return stored.without(reserved_) == stored;
}

// Earlier releases cannot read a store that has gaps, so only a store that would otherwise lose steps gets
// gaps.
SerialSet Vacuum::gaps_in(const Segment& segment) const {
  if (urgency_ != Urgency::instead_of_eviction || !is_settled(segment)) return {};
  return long_dropped_runs(snapshot_.dropped(), segment);
}

// Rows only refer to tiles in their own segment or an earlier one.
std::vector<SegmentCutter::Cuts> Vacuum::find_cuts(Rows& rows) const {
  std::vector<SegmentCutter::Cuts> plans;
  SerialSet needed = reserved_;
  for (const SegmentRef& segment : chosen_) {
    check_interrupt();
    needed.add(needed_tiles(rows, segment, {segment->first_seq, segment->end_of_rows()}));
    const SerialSet stored = segment->stored_addresses();
    SerialSet holes = stored.without(needed);
    holes.add(segment->holes);
    SerialSet gaps = gaps_in(*segment);
    gaps = gaps.without(open_ends_among(rows, segment, gaps));
    // A repair recognises a segment by its first row.
    if (segment == chosen_.back()) gaps.remove(segment->first_seq);
    plans.push_back({worth_listing(std::move(holes), segment->holes), std::move(gaps), is_settled(*segment)});
    needed = needed.without(stored);
  }
  return plans;
}

uint64_t Vacuum::write(Edit& edit, Rows& rows) const {
  const std::vector<SegmentCutter::Cuts> plans = find_cuts(rows);
  Balance balance;
  for (size_t i = 0; i < chosen_.size(); ++i) {
    const SerialSet stored = chosen_[i]->stored_addresses();
    balance.add(*chosen_[i], stored.size() - stored.without(plans[i].holes).size());
  }
  // Each commit to a full store would try the vacuum again, so all chosen segments are written even if the
  // estimate was wrong. That corrects the next estimate.
  const size_t count = urgency_ == Urgency::instead_of_eviction ? chosen_.size() : balance.best_count;
  LiveSegments segments(snapshot_.table());
  for (size_t i = 0; i < count; ++i) segments.pop_back(edit.root.live);
  SegmentCutter cutter(edit, rows);
  for (size_t i = count; i-- > 0; check_interrupt()) cutter.add(chosen_[i], plans[i]);
  cutter.finish();
  return count < chosen_.size() ? chosen_[count]->serial + 1 : 0;
}

}  // namespace replaydb
