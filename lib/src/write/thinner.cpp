#include "write/thinner.h"

#include <unordered_set>

#include "base/waiting.h"
#include "codec/tile_reader.h"
#include "read/stored_tiles.h"
#include "write/live_segments.h"
#include "write/segment_builder.h"

namespace replaydb {
namespace {

// Other writers wait for the commit lock meanwhile, and the disk needs that much room.
constexpr uint64_t kMostCopiedBytes = 512 * kMiB;
// To spare live steps, a byte that is freed is worth this many that are copied.
constexpr uint64_t kUrgentCopyRatio = 16;
constexpr uint64_t kLeastFreedBytes = kChecked ? kKiB : 64 * kKiB;
constexpr size_t kMostSegments = 4096;

// The addresses of the tiles that its live steps have, with their keys.
SerialSet needed_by(Rows& rows, const SegmentRef& segment) {
  const Schema& schema = *rows.view().schema();
  StoredTiles source(rows);
  TileReader tiles(source);
  std::vector<SerialSet::Range> ranges;
  const auto note = [&](uint64_t address, const Tile& tile, TileSource::Part) {
    ranges.push_back({address, address + tile.bytes().size()});
  };
  std::unordered_set<uint64_t> frames;
  for (RowRef place{segment, 0}; place.row < segment->rows; ++place.row) {
    // A step that only the drafts have evicted may come back.
    if (place.seq() < rows.view().version().begin_seq || rows.view().dropped().contains(place.seq()))
      continue;
    const std::byte* row = rows.fetch(place);
    for (const size_t index : schema.framed) {
      const Leaf& leaf = schema.leaves[index];
      for (size_t plane = 0; leaf.present_in(row) && plane < leaf.planes; ++plane) {
        const FrameCursor frame(leaf, FrameRef::at(row + leaf.offset, plane));
        if (frame.bytes_left == 0 || !frames.insert(frame.address).second) continue;
        source.read_near(segment, [&] { tiles.each_needed(frame, note); });
      }
    }
  }
  return SerialSet::of(std::move(ranges));
}

// The largest, but first those that take in a hole which is there already.
SerialSet worth_listing(SerialSet holes, const SerialSet& existing) {
  if (holes.ranges.size() <= kMostHoles) return holes;
  std::ranges::sort(holes.ranges, std::greater(), [&](const SerialSet::Range& hole) {
    return std::pair(!existing.within(hole.begin, hole.end).empty(), hole.end - hole.begin);
  });
  holes.ranges.resize(kMostHoles);
  std::ranges::sort(holes.ranges, {}, &SerialSet::Range::begin);
  return holes;
}

// Finds how many of the last segments gain the most. It gets the last one first.
struct Balance {
  bool is_urgent = false;
  uint64_t freed = 0;
  uint64_t copied = 0;
  uint64_t best_gain = 0;
  size_t count = 0;
  size_t best_count = 0;

  void add(const Segment& segment, uint64_t freed_bytes) {
    freed += freed_bytes;
    copied += segment.used_bytes() - freed_bytes;
    ++count;
    const uint64_t price = is_urgent && copied <= kMostCopiedBytes ? copied / kUrgentCopyRatio : copied;
    if (freed < (is_urgent ? kPageBytes : kLeastFreedBytes) || freed <= price + best_gain) return;
    best_gain = freed - price;
    best_count = count;
  }
};

// A segment with more holes, in RAM.
struct Thinned {
  SegmentEntry entry;
  Bytes bytes;
};

Thinned cut_holes(const File& data, const Segment& segment, const SerialSet& holes) {
  const Bytes whole = data.read(segment.file_offset, segment.used_bytes());
  if (!rows_are_sound(segment, whole)) fail_segment(segment, "a step is damaged");
  const std::byte* heap = whole.data() + segment.heap_offset();
  Thinned thinned{static_cast<const SegmentEntry&>(segment), Bytes(whole.data(), heap)};
  SegmentEntry& entry = thinned.entry;
  entry.holes = holes;
  entry.heap_bytes = 0;
  for (HeapSpan& span : entry.heap) {
    const HeapSpan old = span;
    span.offset = entry.heap_bytes;
    for (const SerialSet runs = entry.stored_addresses(span); const auto [begin, end] : runs.ranges) {
      const std::byte* run = heap + segment.offset_in_heap(old, begin);
      thinned.bytes.insert(thinned.bytes.end(), run, run + (end - begin));
      entry.heap_bytes += end - begin;
    }
  }
  for (LeafUse& use : entry.uses)
    use.stored_bytes = use.stored_bytes * entry.heap_bytes / std::max(segment.heap_bytes, 1U);
  return thinned;
}

// Neighbours become one segment, so that the table does not fill with small ones.
class Joiner {
 public:
  explicit Joiner(Edit& edit)
      : edit_(edit), most_bytes_(std::min(4 * kMiB, edit.root.max_disk.value_or(UINT64_MAX) / 16)) {}

  void add(Thinned thinned) {
    const size_t holes = thinned.entry.holes.ranges.size();
    if (bytes_ + thinned.bytes.size() > most_bytes_ || holes_ + holes > kMostHoles) put();
    bytes_ += thinned.bytes.size();
    holes_ += holes;
    waiting_.push_back(std::move(thinned));
  }

  void put() {
    std::vector<SegmentPart> parts;
    parts.reserve(waiting_.size());
    for (const auto& [entry, bytes] : waiting_)
      parts.push_back({entry, bytes.data(), bytes.data() + entry.heap_offset()});
    if (bytes_ > 0) {
      const SegmentRef segment = put_segment(edit_, parts, image_);
      edit_.root.live.segments.add(segment->serial);
      edit_.root.live.digest ^= segment->salt;
      edit_.spill();
    }
    waiting_.clear();
    bytes_ = holes_ = 0;
  }

 private:
  Edit& edit_;
  const uint64_t most_bytes_;
  std::vector<Thinned> waiting_;
  uint64_t bytes_ = 0;
  size_t holes_ = 0;
  SegmentImage image_;
};

}  // namespace

// It reads no step, and takes a segment's steps for equal in size.
Thinner::Thinner(const ReadView& view, Urgency urgency, uint64_t first_serial)
    : view_(view), urgency_(urgency) {
  if (view.schema()->framed.empty()) return;
  // A checkpoint holds the segments before it, so those would be stored twice.
  if (const SerialSet& held = view.root().checkpoints; !held.empty() && urgency == Urgency::saves_space)
    first_serial = std::max(first_serial, held.ranges.back().end);
  for (const WriterSlot& writer : view.root().writers)
    reserved_.add(SerialSet::between(writer.heap_floor, writer.heap_end));
  const uint64_t limit = most_copied_bytes();
  LiveSegments segments(view.table());
  Version unused = view.version();
  Balance balance{.is_urgent = urgency == Urgency::instead_of_eviction};
  double share = 0;  // a segment without rows has the frames of the next one's first step
  while (const SegmentRef segment = segments.back()) {
    if (segment->end_seq() <= view.version().begin_seq || segment->serial < first_serial) break;
    if (segment->rows > 0) {
      const uint64_t since =
          std::max<uint64_t>(dropped_rows(*segment), segment->thinned_rows) - segment->thinned_rows;
      share = since == 0 ? 0 : static_cast<double>(since) / (segment->rows - segment->thinned_rows);
    }
    const auto bytes = static_cast<uint64_t>(
        share * static_cast<double>(segment->stored_addresses().without(reserved_).size()));
    if (balance.copied + segment->used_bytes() - bytes > limit || chosen_.size() == kMostSegments) break;
    balance.add(*segment, bytes);
    chosen_.push_back(segment);
    segments.pop_back(unused);
  }
  chosen_.resize(balance.best_count);
}

uint64_t Thinner::most_copied_bytes() const {
  const uint64_t half_of_limit = view_.root().max_disk.value_or(UINT64_MAX) / 2;
  uint64_t bytes = std::min(kMostCopiedBytes, half_of_limit);
  // A longer copy would outlast the busy_timeout of another writer.
  if (urgency_ == Urgency::instead_of_eviction)
    bytes = view_.root().writers.size() > 1 ? kMostCopiedBytes : std::max(kMostCopiedBytes, half_of_limit);
  std::error_code unknown;  // which counts as plenty
  return std::min(bytes, std::filesystem::space(view_.directory(), unknown).available / 2);
}

uint64_t Thinner::dropped_rows(const Segment& segment) const {
  return view_.dropped().count(segment.first_seq, segment.end_seq());
}

// Rows only refer to tiles in their own segment or an earlier one.
std::vector<Thinner::Plan> Thinner::find_holes(Rows& rows) const {
  std::vector<Plan> plans;
  SerialSet needed = reserved_;
  for (const SegmentRef& segment : chosen_) {
    check_interrupt();
    needed.add(needed_by(rows, segment));
    const SerialSet stored = segment->stored_addresses();
    SerialSet holes = stored.without(needed);
    holes.add(segment->holes);
    const bool is_settled = stored.without(reserved_) == stored;
    plans.push_back({worth_listing(std::move(holes), segment->holes),
                     is_settled ? static_cast<uint32_t>(dropped_rows(*segment)) : segment->thinned_rows});
    needed = needed.without(stored);
  }
  return plans;
}

uint64_t Thinner::write(Edit& edit, Rows& rows) const {
  const std::vector<Plan> plans = find_holes(rows);
  Balance balance;
  for (size_t i = 0; i < chosen_.size(); ++i) {
    const SerialSet stored = chosen_[i]->stored_addresses();
    balance.add(*chosen_[i], stored.size() - stored.without(plans[i].holes).size());
  }
  // Each commit to a full store asks again, so a wrong estimate is set right by writing all the segments.
  const size_t count = urgency_ == Urgency::instead_of_eviction ? chosen_.size() : balance.best_count;
  LiveSegments segments(view_.table());
  for (size_t i = 0; i < count; ++i) segments.pop_back(edit.root.live);
  Joiner joiner(edit);
  for (size_t i = count; i-- > 0; check_interrupt()) {
    Thinned thinned = cut_holes(view_.file(), *chosen_[i], plans[i].holes);
    thinned.entry.thinned_rows = plans[i].thinned_rows;
    joiner.add(std::move(thinned));
  }
  joiner.put();
  return count < chosen_.size() ? chosen_[count]->serial + 1 : 0;
}

void each_unneeded_heap(Rows& rows, const std::function<void(const Segment&, uint64_t)>& visit) {
  LiveSegments segments(rows.view().table());
  Version unused = rows.view().version();
  SerialSet needed;
  for (SegmentRef segment; (segment = segments.back()) && segment->end_seq() > unused.begin_seq;) {
    check_interrupt();
    needed.add(needed_by(rows, segment));
    const SerialSet stored = segment->stored_addresses();
    visit(*segment, stored.without(needed).size());
    needed = needed.without(stored);
    segments.pop_back(unused);
  }
}

}  // namespace replaydb
