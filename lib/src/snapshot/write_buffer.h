#pragma once

#include <optional>
#include <unordered_map>

#include "base/mutex.h"
#include "base/pages.h"
#include "codec/tile.h"
#include "format/segment_format.h"
#include "updates/cell_table.h"

namespace replaydb {

// How far a write buffer was filled at one moment. The bytes up to that point never change.
struct BufferFill {
  uint32_t rows = 0;
  uint32_t heap_bytes = 0;
  uint32_t starts = 0;
  uint16_t longest_episode = 0;
  uint16_t longest_stream = 0;
  uint32_t cells = 0;
  ColumnMask updated;
  uint64_t first_id = 0;
  uint64_t variable_bytes = 0;
  std::span<const float> masses;  // of the last rows, if the store has priorities
  uint64_t bytes = 0;             // roughly what the buffer takes, in RAM and in a commit
  bool sealed = false;
};

// A record of stream states. It replaces the records of its writer's slot, except the oldest `records_kept`.
struct SavedStreams {
  Bytes record;
  size_t records_kept = 0;
};

// A write buffer has the steps and updates that are not committed yet: the rows of a future segment, without
// checksums or links; their heap; and cells by id, where the cell of a column with frames is the blob itself.
// The buffer is open while it grows, and is then sealed for the committer.
//
// Only the holder of the Appender's lock appends. Any thread may read what a BufferFill covers, and
// everything once the buffer is sealed.
class WriteBuffer {
 public:
  struct Origin {
    uint64_t number = 0;      // a writer's write buffers count up from 1
    uint64_t generation = 0;  // the buffer is discarded when another generation begins
    uint64_t address = 0;     // of its first tile
  };

  WriteBuffer(const PagePool& pool, size_t target_bytes, size_t row_bytes, Origin origin);

  // For the thread that appends.
  void append_tile(ByteSpan tile, size_t column);
  // `needs_from` is the oldest address that the row refers to. Once a row has a mass, all later ones do.
  void append_row(ByteSpan row, uint64_t needs_from, std::optional<float> mass);
  // Links the step `previous_id` to the row that is appended next. The write buffer's ids must be
  // consecutive.
  void link_next_row(uint64_t previous_id);
  // The cells of one step fit even if the write buffer is full. `pool` lends the room for large cells.
  void append_cell(const PagePool& pool, const CellTable::Cell& cell, bool is_blob);
  void count_variable_bytes(size_t column, uint64_t bytes);
  void note_position(SenderPosition position);  // the sender's position after the last row
  // `heap_floor` promises that no later row of this writer refers to a lower address.
  void seal(SavedStreams streams, uint64_t heap_floor);
  [[nodiscard]] bool full() const { return fill_.bytes >= target_bytes_ || fill_.rows == kMaxSegmentRows; }

  // For the thread that appends, or for any thread once the buffer is sealed.
  [[nodiscard]] const BufferFill& fill() const { return fill_; }
  [[nodiscard]] SegmentEntry entry() const;  // the members that are needed to build a segment
  [[nodiscard]] const SavedStreams& streams() const { return streams_; }
  [[nodiscard]] std::span<const SenderPosition> positions() const { return positions_; }  // the newest last
  [[nodiscard]] uint64_t heap_floor() const { return heap_floor_; }

  // For any thread. A link may lead past the rows that the caller's BufferFill covers.
  [[nodiscard]] const Origin& origin() const { return origin_; }
  [[nodiscard]] size_t row_bytes() const { return row_bytes_; }
  [[nodiscard]] const std::byte* rows() const { return rows_.get(); }
  [[nodiscard]] const std::byte* heap() const { return heap_.get(); }
  [[nodiscard]] const CellTable& cells() const { return *cells_; }  // only if the BufferFill has cells
  [[nodiscard]] uint32_t rows_to_next(uint32_t row) const;  // zero if the stream has no later row here
  // Rows whose previous step lies in an earlier write buffer or segment, by that step's id.
  [[nodiscard]] std::optional<uint32_t> continuation_of(uint64_t id) const;
  [[nodiscard]] std::unordered_map<uint64_t, uint32_t> continuations() const;

 private:
  [[nodiscard]] size_t rows_room() const { return target_bytes_ + row_bytes_; }
  [[nodiscard]] size_t heap_room() const { return target_bytes_ + kLargestTile; }

  const Origin origin_;
  const size_t target_bytes_;
  const size_t row_bytes_;
  const std::shared_ptr<std::byte> rows_;
  const std::shared_ptr<std::byte> heap_;
  // The links are kept outside the rows, since a link is set after readers can see its row.
  const std::unique_ptr<uint32_t[]> links_;
  std::unique_ptr<float[]> masses_;
  std::unique_ptr<CellTable> cells_;
  std::span<std::byte> cell_room_;
  mutable Mutex mutex_;
  std::unordered_map<uint64_t, uint32_t> continuations_ GUARDED_BY(mutex_);
  BufferFill fill_;
  std::vector<ColumnUse> uses_;
  uint64_t needs_from_;
  SavedStreams streams_;
  std::vector<SenderPosition> positions_;
  uint64_t heap_floor_ = 0;
};

// A write buffer, and how much of it a snapshot sees.
struct BufferExtent {
  std::shared_ptr<const WriteBuffer> write_buffer;
  BufferFill fill;
};

}  // namespace replaydb
