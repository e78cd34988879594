#pragma once

#include <array>

#include "codec/tile_reader.h"

namespace replaydb {

// Puts values together from the pieces of their frames, straight into a batch, each distinct frame once.
// One per thread. Its calls throw CorruptError.
class FrameDecoder {
 public:
  explicit FrameDecoder(TileSource& source) : tiles_(source) {}

  // About the most that its buffers grow to for those fields.
  static size_t most_bytes(const Schema& schema);

  // Call it when an address may have come to mean other bytes.
  void forget_tiles();
  // Earlier outputs may be gone or changed after this.
  void forget_outputs() { outputs_.fill({}); }

  // `refs` are the column's in a row. Unless `as_stored`, floats get their declared width.
  void decode(const ColumnSpec& column, const std::byte* refs, bool as_stored, std::byte* out);
  [[nodiscard]] TileReader& tiles() { return tiles_; }

 private:
  struct Value {
    const ColumnSpec& column;
    const std::byte* refs;
    DType dtype;  // in the batch
    std::byte* out;

    [[nodiscard]] FrameCursor frame_at(size_t plane) const;
  };
  struct Output {
    uint64_t address = UINT64_MAX;
    ByteSpan bytes;
    DType dtype = DType::uint8;
  };
  // One of an interleaved value, which waits for those of the other planes.
  struct CachedPiece {
    Bytes bytes;
    uint64_t end_address = 0;
  };
  // A frame of an interleaved value. The cursor is before the piece that has the items from `first` to `end`.
  struct FrameProgress {
    FrameCursor cursor;
    size_t first = 0;
    size_t end = 0;
    uint64_t end_address = 0;
  };
  struct Run {
    const std::byte* items;
    Levels levels;
  };

  void decode_stacked(const Value& value);
  bool copy_earlier(const Output& output, size_t planes, std::byte* out);
  void decode_frame(const Value& value, FrameCursor cursor, std::span<std::byte> out);
  void decode_interleaved(const Value& value);
  size_t find_runs(FrameProgress& frame, size_t at, size_t capacity);
  void join_runs(const Value& value, size_t count, std::byte* out);
  void widen(const Value& value, Run run, size_t count, std::byte* out);

  TileReader tiles_;
  std::array<Output, 2 * kMaxPlanes> outputs_{};
  size_t next_output_ = 0;
  TileCache<CachedPiece> pieces_;
  std::vector<FrameProgress> frames_;
  std::vector<Run> runs_;  // for each plane
  Bytes piece_;
  Bytes stored_floats_;
};

}  // namespace replaydb
