#pragma once

#include <optional>
#include <unordered_map>

#include "base/mutex.h"
#include "base/pages.h"
#include "codec/tile.h"
#include "format/segment_format.h"
#include "updates/cell_table.h"

namespace replaydb {

// How far a write buffer was filled at one moment. Its bytes up to there never change.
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
  uint64_t bytes = 0;             // about what it takes, in RAM and in a commit
  bool sealed = false;
};

// A record of streams' states, which replaces all but that many of the oldest records of its writer's slot.
struct SavedStreams {
  Bytes record;
  size_t records_kept = 0;
};

// Steps and updates that are not committed yet: a segment's rows without checksums or links, its heap, and
// cells by id, in which a framed column has the blob itself.
// One thread at a time appends. Any thread may read what a BufferFill covers, and everything once it is
// sealed.
class WriteBuffer {
 public:
  struct Origin {
    uint64_t number = 0;      // a writer's write buffers count up from 1
    uint64_t generation = 0;  // it is void in any other
    uint64_t address = 0;     // of its first tile
  };

  WriteBuffer(const PagePool& pool, size_t target_bytes, size_t row_bytes, Origin origin);

  // For the thread that appends.
  void append_tile(ByteSpan tile, size_t column);
  // `needs_from` is the oldest address that the row refers to. Once a row has a mass, all later ones do.
  void append_row(ByteSpan row, uint64_t needs_from, std::optional<float> mass);
  // Lets readers go from a step to the row that is appended next. The write buffer's ids must be consecutive.
  void link_next_row(uint64_t previous_id);
  // Those of one step go in even if the write buffer is full. `pool` lends the room for large ones.
  void append_cell(const PagePool& pool, const CellTable::Cell& cell, bool is_blob);
  void count_variable_bytes(size_t column, uint64_t bytes);
  void note_position(SenderPosition position);  // after the row that was appended last
  // No later row of its writer refers to an address before `heap_floor`.
  void seal(SavedStreams streams, uint64_t heap_floor);
  [[nodiscard]] bool full() const { return fill_.bytes >= target_bytes_ || fill_.rows == kMaxSegmentRows; }

  // For that thread, or for any once it is sealed.
  [[nodiscard]] const BufferFill& fill() const { return fill_; }
  [[nodiscard]] SegmentEntry entry() const;  // what a segment's builder needs of it
  [[nodiscard]] const SavedStreams& streams() const { return streams_; }
  [[nodiscard]] std::span<const SenderPosition> positions() const { return positions_; }  // the newest last
  [[nodiscard]] uint64_t heap_floor() const { return heap_floor_; }

  // For any thread. Links may lead past the rows that it knows of.
  [[nodiscard]] const Origin& origin() const { return origin_; }
  [[nodiscard]] size_t row_bytes() const { return row_bytes_; }
  [[nodiscard]] const std::byte* rows() const { return rows_.get(); }
  [[nodiscard]] const std::byte* heap() const { return heap_.get(); }
  [[nodiscard]] const CellTable& cells() const { return *cells_; }  // if its BufferFill has any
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
  // Apart from the rows, since a link is set after readers can see its row.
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

// A write buffer as a snapshot has it.
struct BufferExtent {
  std::shared_ptr<const WriteBuffer> write_buffer;
  BufferFill fill;
};

}  // namespace replaydb
