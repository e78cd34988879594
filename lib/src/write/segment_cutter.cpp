#include "write/segment_cutter.h"

#include <unordered_set>

#include "codec/tile_reader.h"
#include "gather/stored_tiles.h"

namespace replaydb {
namespace {

uint32_t count_starts(const Segment& segment, ByteSpan whole, uint64_t begin_seq, uint64_t end_seq) {
  uint32_t starts = 0;
  for (uint64_t seq = begin_seq; seq < end_seq; ++seq) {
    const auto header = load<RowHeader>(&whole[(seq - segment.first_seq) * segment.row_bytes]);
    starts += header.is_first != 0 || header.previous == kNoId ? 1 : 0;
  }
  return starts;
}

// Takes the addresses that a piece's rows need from the beginning of each span of `rest`.
std::vector<HeapSpan> take_spans(std::vector<HeapSpan>& rest, const SerialSet& needed, bool take_all) {
  std::vector<HeapSpan> taken = rest;
  for (size_t i = 0; i < rest.size(); ++i) {
    HeapSpan& span = taken[i];
    const SerialSet own = needed.within(span.needs_from, span.end);
    if (!take_all) span.end = own.empty() ? span.begin : std::max(span.begin, own.ranges.back().end);
    span.needs_from = own.empty() ? span.begin : std::min(span.begin, own.ranges.front().begin);
    rest[i].begin = span.end;
  }
  return taken;
}

// Appends to `bytes` the tiles of the entry's spans that lie in no hole, and updates the entry to match.
void copy_heap(const Segment& segment, ByteSpan whole, const SerialSet& holes, SegmentEntry& entry,
               Bytes& bytes) {
  entry.holes = {};
  entry.heap_bytes = 0;
  for (size_t i = 0; i < entry.heap.size(); ++i) {
    HeapSpan& span = entry.heap[i];
    entry.holes.add(holes.within(span.begin, span.end));
    span.offset = entry.heap_bytes;
    for (const SerialSet runs = entry.stored_addresses(span); const auto [begin, end] : runs.ranges) {
      const std::byte* run = &whole[segment.heap_offset() + segment.offset_in_heap(segment.heap[i], begin)];
      bytes.insert(bytes.end(), run, run + (end - begin));
      entry.heap_bytes += end - begin;
    }
  }
  for (ColumnUse& use : entry.uses) {
    use.stored_bytes = use.stored_bytes * entry.heap_bytes / std::max(segment.heap_bytes, 1U);
    if (segment.rows > 0) use.variable_bytes = use.variable_bytes * entry.rows / segment.rows;
  }
}

}  // namespace

SerialSet needed_tiles(Rows& rows, const SegmentRef& segment, SerialSet::Range seqs) {
  const Schema& schema = *rows.snapshot().schema();
  if (schema.framed.empty()) return {};
  StoredTiles source(rows);
  TileReader tiles(source);
  std::vector<SerialSet::Range> ranges;
  const auto note = [&](uint64_t address, const Tile& tile, TileSource::Purpose) {
    ranges.push_back({address, address + tile.bytes().size()});
  };
  std::unordered_set<uint64_t> frames;
  // A step that only uncommitted steps have evicted may come back, so its tiles count too.
  for (uint64_t seq = std::max(seqs.begin, rows.snapshot().version().begin_seq); seq < seqs.end; ++seq) {
    if (rows.snapshot().dropped().contains(seq)) continue;
    const std::byte* row = rows.fetch({segment, static_cast<uint32_t>(seq - segment->first_seq)});
    for (const size_t index : schema.framed) {
      const ColumnSpec& column = schema.columns[index];
      for (size_t plane = 0; column.present_in(row) && plane < column.planes; ++plane) {
        const FrameCursor frame(column, FrameRef::at(row + column.offset, plane));
        if (frame.bytes_left == 0 || !frames.insert(frame.address).second) continue;
        source.read_frames(segment, nullptr, [&] { tiles.each_needed(frame, note); });
      }
    }
  }
  return SerialSet::of(std::move(ranges));
}

SegmentCutter::SegmentCutter(Edit& edit, Rows& rows)
    : edit_(edit),
      rows_(rows),
      most_bytes_(std::min(4 * kMiB, edit.root.max_disk.value_or(UINT64_MAX) / 16)) {}

void SegmentCutter::add(const SegmentRef& segment, const Cuts& cuts) {
  const Bytes whole = rows_.snapshot().file().read(segment->file_offset, segment->used_bytes());
  if (!rows_are_valid(*segment, whole)) fail_check(*segment, "a step is damaged");
  // Evicted rows are left out with their tiles, since SegmentBytes shares a segment's bytes among all its
  // live rows.
  const uint64_t first_seq =
      std::clamp(rows_.snapshot().version().begin_seq, segment->first_seq, segment->end_of_rows());
  SerialSet gaps = cuts.gaps.from(first_seq);
  gaps.add(SerialSet::between(segment->end_of_rows(), segment->end_seq()));
  if (gaps.empty() || gaps.ranges.back().end != segment->end_seq())
    gaps.ranges.push_back({segment->end_seq(), segment->end_seq()});
  std::vector<HeapSpan> rest = segment->heap;
  uint32_t starts_left = segment->starts - count_starts(*segment, whole, segment->first_seq, first_seq);
  for (uint64_t begin = first_seq; const auto [end, gap_end] : gaps.ranges) {
    const bool is_last = gap_end == segment->end_seq();
    Piece piece{static_cast<const SegmentEntry&>(*segment), {}};
    SegmentEntry& entry = piece.entry;
    entry.first_seq = begin;
    entry.rows = end - begin;
    entry.gap = gap_end - end;
    entry.entries = {};
    entry.starts = is_last ? starts_left : count_starts(*segment, whole, begin, gap_end);
    starts_left -= entry.starts;
    if (!cuts.gaps.empty())
      entry.heap = take_spans(rest, needed_tiles(rows_, segment, {begin, end}), is_last);
    const uint32_t dropped_rows = rows_.snapshot().dropped().count(begin, end);
    entry.vacuumed_rows = cuts.is_settled ? dropped_rows : std::min(dropped_rows, entry.vacuumed_rows);
    const auto rows =
        std::span(whole).subspan((begin - segment->first_seq) * entry.row_bytes, entry.heap_offset());
    piece.bytes.assign(rows.begin(), rows.end());
    copy_heap(*segment, whole, cuts.holes, entry, piece.bytes);
    append(std::move(piece));
    begin = gap_end;
  }
}

void SegmentCutter::append(Piece piece) {
  SegmentEntry& entry = piece.entry;
  if (piece.bytes.empty()) {
    entry.heap.clear();
    entry.holes = {};
  } else if (!waiting_.empty()) {
    const auto has_gap = [](const Piece& earlier) { return earlier.entry.gap > 0; };
    if ((entry.rows > 0 && std::ranges::any_of(waiting_, has_gap)) ||
        bytes_ + piece.bytes.size() > most_bytes_ ||
        holes_.ranges.size() + entry.holes.ranges.size() > kMaxHoles) {
      finish();
    }
  }
  bytes_ += piece.bytes.size();
  holes_.add(entry.holes);
  if (!piece.bytes.empty() || entry.gap > 0) waiting_.push_back(std::move(piece));
}

void SegmentCutter::finish() {
  if (waiting_.empty()) return;
  std::vector<SegmentInput> inputs;
  inputs.reserve(waiting_.size());
  for (const auto& [entry, bytes] : waiting_)
    inputs.push_back({entry, bytes.data(), bytes.data() + entry.heap_offset()});
  const SegmentRef segment = put_segment(edit_, inputs, image_);
  // No handle could open a store with such an entry, so the vacuum is given up instead.
  if (!segment->is_valid()) fail<CorruptError>("a segment's entry is damaged");
  edit_.root.live.segments.add(segment->serial);
  edit_.root.live.digest ^= segment->salt;
  edit_.spill();
  waiting_.clear();
  bytes_ = 0;
  holes_ = {};
}

}  // namespace replaydb
