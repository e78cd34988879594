#pragma once

#include <vector>

#include "format/records.h"

// The layout of a segment, as plain data with no locks. A segment is a run of committed steps in one LMDB
// value, which never changes or moves. It has a fixed-size row for each step in the order of arrival, three
// directories, the heap, and padding. A separate small value, its entry, describes it.
//
// The heap has the tiles of the steps' large values. Rows refer to tiles by address: a byte position in a
// space that the whole store shares, so that a row can refer to a tile of an earlier segment.
//
// Vacuuming frees the space of dropped steps. It leaves holes (addresses that the heap omits) and gaps (steps
// at a segment's end whose rows are omitted).
namespace replaydb {

inline constexpr uint64_t kNoId = (uint64_t{1} << 48) - 1;
// A block of ids has 2^kIdBlockBits of them. Within a block, ids ascend in the order of arrival.
inline constexpr unsigned kIdBlockBits = 24;
inline constexpr uint32_t kMaxSegmentRows = (1U << 20) - 1;
inline constexpr size_t kMaxHoles = 128;           // per segment, since its entry lists them
inline constexpr uint16_t kLongTime = UINT16_MAX;  // the two step counters stop here
constexpr uint16_t count_up(uint16_t time) { return time == kLongTime ? time : time + 1; }
inline constexpr double kRowTicksPerSecond = 100;

struct RowHeader {
  uint64_t checksum : 32;
  uint64_t next : 20;     // rows ahead to the stream's next step; zero if that is not in this segment
  uint64_t is_first : 1;  // of an episode
  uint64_t is_last : 1;   // of an episode, according to the step's end flags
  uint64_t unused : 2;
  uint64_t time_high : 8;
  uint64_t id : 48;
  uint64_t time_in_episode : 16;
  uint64_t previous : 48;  // the id of the stream's previous step, or kNoId
  uint64_t time_in_stream : 16;
  uint64_t stream : 32;
  uint64_t time_low : 32;

  [[nodiscard]] uint64_t ticks() const { return static_cast<uint64_t>(time_high) << 32 | time_low; }
  [[nodiscard]] double unix_time() const { return static_cast<double>(ticks()) / kRowTicksPerSecond; }
  static uint64_t ticks_at(double unix_seconds) {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): the time is positive
    return static_cast<uint64_t>(unix_seconds * kRowTicksPerSecond + 0.5);
  }
};
static_assert(sizeof(RowHeader) == 32);

// The indexes of a segment's rows. A continuation is a row whose stream's previous step lies in an earlier
// segment.
enum class Directory : uint8_t {
  continuations,  // sorted by the id of the previous step
  ids,            // all rows, sorted by id; present only if an IdSpan is scattered
  ends,           // each episode's last row in this segment; the key is an EndKey
};

struct DirectoryEntry {
  uint32_t checksum;
  uint32_t row;
  uint64_t key;
};
static_assert(sizeof(DirectoryEntry) == 16);

struct EndKey {
  uint16_t time_in_episode;
  uint16_t time_in_stream;
  uint32_t last_of_stream;  // in this segment
};
static_assert(sizeof(EndKey) == 8);

// A range of ids within one block of ids.
struct IdSpan {
  static constexpr uint32_t kScattered = UINT32_MAX;

  uint64_t first = 0;
  uint64_t last = 0;
  uint32_t row = kScattered;  // the row of `first`, if the other ids follow it consecutively
  void fields(auto& io) { io(first, last, row); }
  [[nodiscard]] bool holds(uint64_t id) const { return first <= id && id <= last; }
  [[nodiscard]] uint32_t row_of(uint64_t id) const { return row == kScattered ? row : row + (id - first); }
};

// A range of addresses whose tiles a segment's heap stores, apart from any holes.
struct HeapSpan {
  uint64_t begin = 0;
  uint64_t end = 0;
  uint64_t needs_from = 0;  // this segment's rows refer to addresses from here to `end`
  uint32_t offset = 0;      // in the segment's heap
  void fields(auto& io) { io(begin, end, needs_from, offset); }
};

// The space that one column's frames take.
struct ColumnUse {
  uint32_t column = 0;
  uint32_t codecs = 0;  // a bit for each Codec of its tiles; format 1 does not say
  uint64_t stored_bytes = 0;
  uint64_t variable_bytes = 0;  // the size of its variable-length values in a batch
  void fields(auto& io) { io(column, stored_bytes, variable_bytes); }
};

// Adds `more` to `uses`, which stays sorted by column.
inline void add_use(std::vector<ColumnUse>& uses, const ColumnUse& more) {
  auto sum = std::ranges::lower_bound(uses, more.column, {}, &ColumnUse::column);
  if (sum == uses.end() || sum->column != more.column) sum = uses.insert(sum, {more.column});
  sum->codecs |= more.codecs;
  sum->stored_bytes += more.stored_bytes;
  sum->variable_bytes += more.variable_bytes;
}

// The space that a value takes in the file. LMDB adds a header, and rounds up to whole pages.
inline uint64_t disk_bytes_of(uint64_t value_bytes) { return round_up(value_bytes + 16, kPageBytes); }

struct SegmentEntry {
  uint64_t serial = 0;
  // Random. The salt plus an item's offset seeds the checksum of each row and directory entry, so bytes from
  // another segment or another place fail their check.
  uint64_t salt = 0;
  uint64_t first_seq = 0;
  uint32_t rows = 0;
  uint32_t row_bytes = 0;
  std::array<uint32_t, 3> entries{};  // per Directory
  uint32_t heap_bytes = 0;
  uint32_t starts = 0;  // rows that begin an episode, or have no previous step
  uint16_t longest_episode = 0;
  uint16_t longest_stream = 0;
  std::vector<IdSpan> ids;
  std::vector<IdSpan> parents;  // where the continuations' previous steps are
  std::vector<HeapSpan> heap;
  std::vector<ColumnUse> uses;
  // Format 1 has zeros for these.
  uint64_t schema_serial = 0;  // Root::schema_serial when the segment was stored
  uint64_t earliest_ticks = 0;
  uint64_t latest_ticks = 0;
  SerialSet holes{};           // addresses within `heap` that are not stored, as no live step needs them
  uint32_t vacuumed_rows = 0;  // dropped rows whose tiles have become holes
  uint64_t gap = 0;            // dropped steps that follow the rows, and have no row any more

  void fields(auto& io) {
    io(serial, salt, first_seq, rows, row_bytes, entries, heap_bytes, starts, longest_episode, longest_stream,
       ids, parents, heap, uses);
    io.extensions(extension(1, schema_serial), extension(2, earliest_ticks, latest_ticks),
                  extension(3, member_of_each(uses, &ColumnUse::codecs)),
                  extension(4, holes.ranges, vacuumed_rows), extension(5, gap));
  }

  [[nodiscard]] uint64_t end_of_rows() const { return first_seq + rows; }
  [[nodiscard]] uint64_t end_seq() const { return end_of_rows() + gap; }
  [[nodiscard]] uint64_t directory_offset(size_t directory) const {
    uint64_t offset = uint64_t{rows} * row_bytes;
    for (size_t i = 0; i < directory; ++i) offset += entries[i] * sizeof(DirectoryEntry);
    return offset;
  }
  [[nodiscard]] uint64_t heap_offset() const { return directory_offset(entries.size()); }
  [[nodiscard]] uint64_t used_bytes() const { return heap_offset() + heap_bytes; }
  [[nodiscard]] uint64_t disk_bytes() const { return disk_bytes_of(used_bytes()); }
  [[nodiscard]] SerialSet stored_addresses(const HeapSpan& span) const {
    return SerialSet::between(span.begin, span.end).without(holes);
  }
  [[nodiscard]] SerialSet stored_addresses() const {
    SerialSet addresses;
    for (const HeapSpan& span : heap) addresses.add(stored_addresses(span));
    return addresses;
  }
  // `address` must lie in `span`, and not in a hole.
  [[nodiscard]] uint64_t offset_in_heap(const HeapSpan& span, uint64_t address) const {
    const uint64_t skipped = holes.empty() ? 0 : holes.within(span.begin, address).size();
    return span.offset + (address - span.begin - skipped);
  }

  [[nodiscard]] bool is_valid() const {
    for (const IdSpan& span : ids) {
      const bool fits = span.row == IdSpan::kScattered || span.row + (span.last - span.first) < rows;
      if (span.first > span.last || span.last >= kNoId || !fits) return false;
    }
    if (!holes.is_valid() || vacuumed_rows > rows) return false;
    uint64_t spanned = 0;
    for (const HeapSpan& span : heap) {
      const uint64_t bytes = span.end - span.begin - holes.within(span.begin, span.end).size();
      spanned += span.needs_from < span.end ? bytes : 0;
      if (span.begin > span.end || bytes > heap_bytes || span.offset + bytes > heap_bytes) return false;
    }
    return rows <= kMaxSegmentRows && row_bytes >= sizeof(RowHeader) && (first_seq | gap) >> 62 == 0 &&
           starts <= rows + gap && spanned == heap_bytes && used_bytes() <= 64 * kMiB;
  }
};

inline bool names_value_bytes(RecordKey key) { return has_two_parts(key.kind) && key.part == 1; }

// The size to which a segment's bytes are padded. LMDB would keep a value of half a page or less in a tree
// page, where it would move.
inline size_t least_value_bytes(RecordKey key, size_t page_bytes) {
  return names_value_bytes(key) ? page_bytes / 2 + 1 : 0;
}

// Whether the checksum of `item`, a row or a directory entry, is right for `offset` in the segment, overlay
// or pack that `entry` describes.
inline bool has_valid_checksum(const auto& entry, size_t offset, ByteSpan item) {
  return load<uint32_t>(item.data()) == record_checksum(item.data(), item.size(), entry.salt + offset);
}

// `rows` starts with the segment's rows.
inline bool rows_are_valid(const SegmentEntry& segment, ByteSpan rows) {
  for (size_t at = 0; at < segment.directory_offset(0); at += segment.row_bytes) {
    if (!has_valid_checksum(segment, at, rows.subspan(at, segment.row_bytes))) return false;
  }
  return true;
}

}  // namespace replaydb
