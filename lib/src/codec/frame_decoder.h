#pragma once

#include <array>

#include "codec/tile_reader.h"

namespace replaydb {

// Decodes the frames of a value straight into a batch, and copies a repeated frame instead of decoding it
// again. It owns its buffers and a few decoded tiles. Each thread needs its own. Its calls throw
// CorruptError.
class FrameDecoder {
 public:
  explicit FrameDecoder(TileSource& source) : tiles_(source) {}

  // Estimates the most that a decoder's buffers grow to for this schema.
  static size_t most_bytes(const Schema& schema);

  // Call this when an address may now hold other bytes.
  void forget_tiles();
  // Call this before earlier outputs are freed or changed, since repeated frames are copied from them.
  void forget_outputs() { outputs_.fill({}); }

  // `refs` points to the column's frame references in a row. Unless `as_stored` is set, floats are widened to
  // their declared dtype.
  void decode(const ColumnSpec& column, const std::byte* refs, bool as_stored, std::byte* out);
  // Whether the value can be decoded at a smaller scale.
  bool is_all_bands(const ColumnSpec& column, const std::byte* refs);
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
  // A decoded piece of an interleaved value. It is kept until the other planes' pieces are decoded too.
  struct CachedPiece {
    Bytes bytes;
    uint64_t end_address = 0;
    size_t shrink = 1;
  };
  // How far one frame of an interleaved value has been decoded. The cursor is at the start of the piece that
  // holds the items from `first` to `end`.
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
