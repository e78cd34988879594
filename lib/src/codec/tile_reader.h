#pragma once

#include <functional>

#include "codec/frame_ref.h"
#include "codec/jpeg.h"
#include "codec/tile_cache.h"
#include "codec/tile_source.h"

namespace replaydb {

// Where a frame is being read. Its pieces are its tiles decoded, or the bands of a JPEG.
struct FrameCursor {
  FrameCursor() = default;
  FrameCursor(const ColumnSpec& column, FrameRef frame);

  FrameRef ref{};
  uint64_t address = 0;      // of the next piece
  size_t item_bytes = 0;     // in the pieces
  size_t bytes_left = 0;     // in the pieces to come
  bool is_one_tile = false;  // whose size is the ref's
  bool may_be_jpeg = false;
};

// Fetches and decodes the pieces of frames, with their keys. It owns the last few keys. One per thread.
// All calls throw CorruptError.
class TileReader {
 public:
  // Gets a checked tile, which lasts for that call.
  using NeededTile = std::function<void(uint64_t address, const Tile& tile, TileSource::Purpose purpose)>;

  // As many as the tiles of a 480x640 colour frame, whose keys next_X and a sequence then find decoded.
  static constexpr size_t kCachedKeyTiles = 8;

  explicit TileReader(TileSource& source) : source_(source) {}

  // Call it when an address may have come to mean other bytes.
  void forget_key_tiles() {
    key_tiles_.forget();
    key_pictures_.forget();
  }

  // Moves the cursor past a piece, and returns the piece's size. decode() must come before the next call.
  size_t advance(FrameCursor& cursor, const NeededTile& visit = {});
  // A piece of a colour frame has a part of each plane, one after another.
  void decode(const FrameCursor& cursor, std::span<std::byte> out);
  // In its place: puts each of those parts straight into its plane, if the codec can.
  bool try_decode_planar(size_t bytes, PictureTarget out);

  // Passes on the tiles of a frame of format 2 as they are.
  void each_tile(FrameRef ref, const std::function<void(const Tile&)>& visit);
  // Passes on all that a whole frame needs: each of its tiles in turn, followed by its key if it has one.
  void each_needed(FrameCursor cursor, const NeededTile& visit);

 private:
  Tile take_tile(uint64_t& address, std::optional<size_t> size = {});
  size_t advance_in_jpeg(FrameCursor& cursor, const NeededTile& visit);
  [[nodiscard]] uint64_t key_address() const { return tile_address_ - tile_->key_link().distance; }
  Tile fetch_key_tile();
  void decode_picture(size_t bytes, PictureTarget out);
  void decode_jpeg_planar(std::byte* out, size_t pitch);

  TileSource& source_;

  // What advance() has found.
  std::optional<Tile> tile_;
  uint64_t tile_address_ = 0;
  bool is_jpeg_ = false;
  ByteSpan jpeg_file_;
  Band band_;

  TileCache<Bytes> key_tiles_;
  TileCache<Picture> key_pictures_;
  Picture picture_;
  JpegDecoder jpeg_;
  Bytes jpeg_parts_;
  Bytes jpeg_pixels_;
};

}  // namespace replaydb
