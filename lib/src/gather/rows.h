#pragma once

#include <functional>

#include "gather/finder.h"
#include "snapshot/generation.h"
#include "updates/update_reader.h"

namespace replaydb {

inline constexpr uint64_t kRowsPerInterruptCheck = 4096;

// Reads the rows of one snapshot, verifies their checksums, and follows the links between them. It owns a
// Fetcher, a Finder and an UpdateReader. Each thread has its own Rows.
class Rows {
 public:
  explicit Rows(Cache& cache) : fetcher_(cache) {}

  // Switches to `snapshot`, which must outlive all that is read from it. Null detaches this object.
  void use(const Snapshot* snapshot) {
    finder_.use(snapshot);
    fetcher_.use(snapshot != nullptr ? &snapshot->file() : nullptr,
                 snapshot != nullptr ? generation_id(*snapshot) : 0);
    updates_.use(snapshot != nullptr ? &snapshot->changes() : nullptr);
    buffer_.size = directory_buffer_.size = 0;
  }
  [[nodiscard]] const Snapshot& snapshot() const { return finder_.snapshot(); }
  [[nodiscard]] Finder& finder() { return finder_; }
  [[nodiscard]] UpdateReader& updates() { return updates_; }
  [[nodiscard]] Fetcher& fetcher() { return fetcher_; }

  // How many rows or tiles of this size are copied and checked together, and how many such runs are
  // prefetched ahead.
  static size_t run_length(size_t bytes) { return std::clamp<size_t>(4 * kKiB / bytes, 1, 8); }
  static constexpr size_t kRunsAhead = 2;
  static Piece piece(const RowRef& place) {
    const size_t size = place.segment->row_bytes;
    return {*place.segment, Section::rows, place.row * size, size};
  }
  // Returns the checked row, which is valid until the next call on this object.
  const std::byte* fetch(const RowRef& place) { return checked(place, fetcher_.get(piece(place), buffer_)); }
  static const std::byte* checked(const RowRef& place, const std::byte* row) {
    const Segment& segment = *place.segment;
    if (!segment.is_buffered() &&
        !has_valid_checksum(segment, size_t{place.row} * segment.row_bytes, {row, segment.row_bytes}))
      fail_check(segment, "a step is damaged");
    return row;
  }
  RowHeader header(const RowRef& place) { return load<RowHeader>(fetch(place)); }

  // Returns a column's value for the step with the checked `row`, or its newest update if it has any. The
  // result lasts until the next call of value(), and no longer than the row.
  StoredValue value(const ColumnSpec& column, const RowRef& place, const std::byte* row) {
    if (snapshot().is_updated(column)) {
      const auto buffered = snapshot().buffered_cell(column, load<RowHeader>(row).id);
      const StoredValue updated =
          buffered ? updates_.open(column, *buffered) : updates_.find(column, place.seq());
      if (updated.bytes != nullptr) return updated;
    }
    return {column.present_in(row) ? row + column.offset : nullptr};
  }

  RowRef at(uint64_t seq) { return finder_.row_at(seq); }
  // These look a step up by id, and return an empty RowRef if there is none. find() may still find a step
  // that was evicted or dropped.
  RowRef find(uint64_t id) {
    RowRef found = finder_.row_of(id);
    return found.row == IdSpan::kScattered ? search(found.segment, Directory::ids, id) : std::move(found);
  }
  RowRef find(uint64_t id, const SegmentRef& likely) {
    const IdSpan* span = likely->span_of_id(id);
    if (span == nullptr || span->row == IdSpan::kScattered) return find(id);
    return {likely, span->row_of(id)};
  }
  RowRef find_live(uint64_t id);
  // Returns the stream's next step, even if it begins another episode.
  RowRef next(const RowRef& place, const RowHeader& header) {
    const uint32_t hop = hop_in_segment(place, header);
    return hop > 0 ? RowRef{place.segment, place.row + hop} : next_in_later_segment(place, header.id);
  }
  // Returns how many rows ahead the stream's next step is, or zero if it is not in this segment.
  static uint32_t hop_in_segment(const RowRef& place, const RowHeader& header) {
    const Segment& segment = *place.segment;
    const uint32_t hop = segment.is_buffered() ? segment.write_buffer->rows_to_next(place.row) : header.next;
    if (place.row + hop < segment.rows) return hop;
    if (!segment.is_buffered()) fail_check(segment, "a step is damaged");
    return 0;  // the next step was added after the snapshot was made
  }
  RowRef next_in_later_segment(const RowRef& place, uint64_t id);
  // Plans the directory entries that next_in_later_segment() will most likely read. Returns false if there is
  // nothing to fetch.
  bool want_continuation(const RowRef& place, uint64_t id);
  static void check_link(uint64_t id, uint64_t seq, const RowRef& next, const RowHeader& next_header) {
    if (next_header.previous != id || next.seq() <= seq)
      fail_check(*next.segment, "a link between steps is damaged");
  }

  // Moves to the episode's next step. Returns that row, or null.
  const std::byte* advance(RowRef& place, RowHeader& header);

  // `visit` may read other rows.
  void each_entry(const Segment& segment, Directory directory,
                  const std::function<void(const DirectoryEntry&)>& visit);

  uint32_t usual_hop = 1;  // the last hop that a chain took, as a guess at the next hop
  ReadBuffer copies;       // for a run of rows or of raw tiles, between copying and checking them

 private:
  DirectoryEntry entry(const Segment& segment, Directory directory, size_t index);
  RowRef search(const SegmentRef& segment, Directory directory, uint64_t key);

  Fetcher fetcher_;
  Finder finder_;
  UpdateReader updates_{fetcher_};
  ReadBuffer buffer_;
  ReadBuffer directory_buffer_;
};

// The Rows of one snapshot, for code that reads a few rows outside the handle's ReaderPool, as a commit does.
// The snapshot must outlive it.
class SnapshotRows : public Rows {
 public:
  SnapshotRows(Cache& cache, const Snapshot& snapshot) : Rows(cache), guard_(cache) { use(&snapshot); }

 private:
  Cache::ReadGuard guard_;
};

}  // namespace replaydb
