#pragma once

#include <functional>

#include "codec/tile.h"
#include "codec/tile_cache.h"
#include "codec/tile_source.h"
#include "codec/video.h"
#include "format/frame_ref.h"

namespace replaydb {

// A position in a frame that is being read. A frame is decoded in pieces: a piece is the raw bytes of one
// tile, or of one band of a lossy picture.
struct FrameCursor {
  FrameCursor() = default;
  FrameCursor(const ColumnSpec& column, const FrameRef& frame);

  FrameRef ref{};
  uint64_t address = 0;      // of the next piece
  size_t item_bytes = 0;     // in the pieces
  size_t bytes_left = 0;     // in the pieces to come
  bool is_one_tile = false;  // if so, `ref.bytes` is that tile's stored size
  bool may_have_bands = false;
  size_t shrink = 1;  // as in ColumnSpec; above 1, all pieces must be bands
};

// Fetches and decodes the pieces of frames. It owns the last few decoded key tiles. Each thread needs its
// own. Its calls throw CorruptError if a tile is damaged or missing.
class TileReader {
 public:
  // The callback gets a verified tile, which is valid only during the call.
  using NeededTile = std::function<void(uint64_t address, const Tile& tile, TileSource::Purpose purpose)>;

  // A 480x640 colour frame has this many tiles, so next_X and later steps find all their key tiles decoded.
  static constexpr size_t kCachedKeyTiles = 8;

  explicit TileReader(TileSource& source) : source_(source) {}

  // Call this when an address may now hold other bytes.
  void forget_key_tiles() {
    key_tiles_.forget();
    key_pictures_.forget();
    key_bands_.forget();
  }

  // Moves the cursor past a piece, and returns the piece's size. Decode the piece before advancing again.
  size_t advance(FrameCursor& cursor, const NeededTile& visit = {});
  // Decodes the current piece. A piece of a colour frame has a range of each plane, one after another.
  void decode(const FrameCursor& cursor, std::span<std::byte> out);
  // Like decode(), but writes each of the three ranges straight into its plane. Returns false, and writes
  // nothing, if the codec cannot.
  bool try_decode_planar(size_t bytes, PictureTarget out);

  // Whether all pieces of the frame are bands. A lossy field may store a frame without loss too.
  bool is_all_bands(FrameCursor cursor);

  // Visits every tile that a frame needs: each of its own, followed by that tile's key tile if it has one.
  void each_needed(FrameCursor cursor, const NeededTile& visit);

 private:
  struct KeyBand {
    VideoHeader header;
    size_t shrink = 0;
    Bytes pixels;
  };

  Tile take_tile(uint64_t& address, std::optional<size_t> size = {});
  size_t advance_in_band(FrameCursor& cursor, const NeededTile& visit);
  [[nodiscard]] uint64_t key_address() const { return tile_address_ - tile_->key_link().distance; }
  Tile fetch_key_tile();
  void decode_picture(size_t bytes, PictureTarget out);
  void decode_band(std::byte* out);
  void decode_band_planar(std::byte* out, size_t pitch);

  TileSource& source_;

  // What advance() has found.
  std::optional<Tile> tile_;
  uint64_t tile_address_ = 0;
  // For a band, `tile_` is its last tile, whose codec says what the code is.
  bool is_band_ = false;
  ByteSpan band_code_;
  Band band_;  // at its full size
  size_t shrink_ = 1;

  TileCache<Bytes> key_tiles_;
  TileCache<Picture> key_pictures_;
  TileCache<KeyBand> key_bands_;
  Picture picture_;
  JpegDecoder jpeg_;
  VideoDecoder video_;
  Bytes band_parts_;
  Bytes band_pixels_;
};

}  // namespace replaydb
