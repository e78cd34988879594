#include "write/segment_builder.h"

#include <algorithm>

#include "base/random.h"
#include "format/requirements.h"

namespace replaydb {
namespace {

using Entries = std::vector<DirectoryEntry>;

IdSpan& span_for(std::vector<IdSpan>& spans, uint64_t id, uint32_t row) {
  const auto found = std::ranges::find(spans, id >> kIdBlockBits,
                                       [](const IdSpan& span) { return span.first >> kIdBlockBits; });
  return found != spans.end() ? *found : spans.emplace_back(IdSpan{id, id, row});
}

// Links each row of a new segment to its stream's next row, and builds the segment's three directories.
class Linker {
 public:
  Linker(SegmentEntry& entry, std::byte* rows) : entry_(entry), rows_(rows) {}

  std::array<Entries, 3> run() {
    find_id_spans();
    link();
    find_ends();
    return {std::move(continuations_), std::move(ids_), std::move(ends_)};
  }

 private:
  // A row's header is used in place, since the CPU would wait for a copy of one that has just been changed.
  struct [[gnu::packed, gnu::may_alias]] Row {
    RowHeader header;
  };
  [[nodiscard]] Row& at(size_t row) const { return *reinterpret_cast<Row*>(rows_ + row * entry_.row_bytes); }

  void find_id_spans() {
    bool scattered = false;
    for (uint32_t row = 0; row < entry_.rows; ++row) {
      const uint64_t id = at(row).header.id;
      IdSpan& span = span_for(entry_.ids, id, row);
      if (id != span.first && (id != span.last + 1 || row != span.row + (id - span.first))) {
        span.row = IdSpan::kScattered;
        scattered = true;
      }
      span.last = id;
    }
    for (uint32_t row = 0; scattered && row < entry_.rows; ++row) ids_.push_back({0, row, at(row).header.id});
    std::ranges::sort(ids_, {}, &DirectoryEntry::key);
  }

  [[nodiscard]] std::optional<uint32_t> row_of(uint64_t id) const {
    for (const IdSpan& span : entry_.ids) {
      if (!span.holds(id)) continue;
      if (span.row != IdSpan::kScattered) return span.row_of(id);
      const auto found = std::ranges::lower_bound(ids_, id, {}, &DirectoryEntry::key);
      if (found->key == id) return found->row;
    }
    return {};
  }

  void link() {
    for (uint32_t row = 0; row < entry_.rows; ++row) {
      at(row).header.next = 0;
      const uint64_t previous = at(row).header.previous;
      if (previous == kNoId) continue;
      if (const auto before = row_of(previous)) {
        at(*before).header.next = row - *before;
        continue;
      }
      continuations_.push_back({0, row, previous});
      IdSpan& parents = span_for(entry_.parents, previous, IdSpan::kScattered);
      parents.first = std::min(parents.first, previous);
      parents.last = std::max(parents.last, previous);
    }
    std::ranges::sort(continuations_, {}, &DirectoryEntry::key);
  }

  void find_ends() {
    for (uint32_t row = 0; row < entry_.rows; ++row) {
      const RowHeader here = at(row).header;
      const bool last = here.next == 0;
      if (!last && (here.time_in_episode == 0 || !at(row + here.next).header.is_first)) continue;
      const EndKey key{static_cast<uint16_t>(here.time_in_episode),
                       static_cast<uint16_t>(here.time_in_stream), last ? 1U : 0U};
      ends_.push_back({0, row, std::bit_cast<uint64_t>(key)});
    }
  }

  SegmentEntry& entry_;
  std::byte* rows_;
  Entries continuations_;
  Entries ids_;
  Entries ends_;
};

void add_totals(SegmentEntry& entry, std::span<const SegmentInput> inputs) {
  for (const SegmentInput& input : inputs) {
    invariant(entry.gap == 0 || input.entry.rows == 0, "no row of a segment follows its gap");
    entry.rows += input.entry.rows;
    entry.gap += input.entry.gap;
    entry.heap_bytes += input.entry.heap_bytes;
    entry.starts += input.entry.starts;
    entry.holes.add(input.entry.holes);
    entry.vacuumed_rows += input.entry.vacuumed_rows;
    entry.longest_episode = std::max(entry.longest_episode, input.entry.longest_episode);
    entry.longest_stream = std::max(entry.longest_stream, input.entry.longest_stream);
    for (const ColumnUse& use : input.entry.uses) add_use(entry.uses, use);
  }
}

// Joins the heaps in the order of their addresses, so that one writer's spans merge.
std::vector<ByteSpan> join_heaps(SegmentEntry& entry, std::span<const SegmentInput> inputs) {
  std::vector<std::pair<HeapSpan, const std::byte*>> spans;
  for (const SegmentInput& input : inputs) {
    for (const HeapSpan& span : input.entry.heap) {
      if (span.needs_from < span.end) spans.emplace_back(span, input.heap + span.offset);
    }
  }
  std::ranges::sort(spans, {}, [](const auto& item) { return std::pair(item.first.begin, item.first.end); });
  std::vector<ByteSpan> pieces;
  uint32_t offset = 0;
  for (const auto& [span, bytes] : spans) {
    if (!entry.heap.empty() && entry.heap.back().end == span.begin) {
      entry.heap.back().end = span.end;
      entry.heap.back().needs_from = std::min(entry.heap.back().needs_from, span.needs_from);
    } else {
      entry.heap.push_back({span.begin, span.end, span.needs_from, offset});
    }
    offset += pieces.emplace_back(bytes, entry.stored_addresses(span).size()).size();
  }
  return pieces;
}

void find_time_bounds(SegmentEntry& entry, ByteSpan rows) {
  for (size_t at = 0; at < entry.directory_offset(0); at += entry.row_bytes) {
    const uint64_t ticks = load<RowHeader>(&rows[at]).ticks();
    entry.earliest_ticks = at == 0 ? ticks : std::min(entry.earliest_ticks, ticks);
    entry.latest_ticks = std::max(entry.latest_ticks, ticks);
  }
}

void build_rows(SegmentEntry& entry, std::span<const SegmentInput> inputs, Bytes& rows) {
  rows.clear();
  for (const SegmentInput& input : inputs)
    rows.insert(rows.end(), input.rows, input.rows + size_t{input.entry.rows} * entry.row_bytes);
  const std::array<Entries, 3> directories = Linker(entry, rows.data()).run();
  for (size_t i = 0; i < directories.size(); ++i) entry.entries[i] = directories[i].size();
  rows.reserve(entry.heap_offset());
  rows.resize(entry.heap_offset());
  size_t offset = 0;
  const auto seal = [&](size_t bytes) {
    save(&rows[offset], record_checksum(&rows[offset], bytes, entry.salt + offset));
    offset += bytes;
  };
  for (uint32_t row = 0; row < entry.rows; ++row) seal(entry.row_bytes);
  for (const Entries& directory : directories) {
    for (const DirectoryEntry& item : directory) {
      save(&rows[offset], item);
      seal(sizeof item);
    }
  }
}

}  // namespace

SegmentRef put_segment(Edit& edit, std::span<const SegmentInput> inputs, SegmentImage& image) {
  SegmentEntry entry;
  entry.serial = edit.new_serial();
  entry.salt = Random::entropy();
  entry.first_seq = inputs[0].entry.first_seq;
  entry.row_bytes = inputs[0].entry.row_bytes;
  entry.schema_serial = edit.root.schema_serial;
  add_totals(entry, inputs);
  build_rows(entry, inputs, image.rows);
  find_time_bounds(entry, image.rows);
  for (const ColumnUse& use : entry.uses) note_codecs(edit.root.requirements, use.codecs);
  if (entry.gap > 0) note_feature(edit.root.requirements, kGapsFeature);
  image.heap = join_heaps(entry, inputs);
  std::vector<ByteSpan> pieces = {image.rows};
  pieces.insert(pieces.end(), image.heap.begin(), image.heap.end());
  edit.put({Kind::segment, entry.serial, 0}, encode_record(entry));
  edit.put({Kind::segment, entry.serial, 1}, pieces);
  return std::make_shared<const Segment>(std::move(entry), 0);
}

}  // namespace replaydb
