#pragma once

#include "codec/frame_ref.h"
#include "codec/jpeg.h"
#include "read/rows.h"
#include "read/shelf.h"

namespace replaydb {

// Where a frame is being read. Its pieces are its tiles decoded, or the bands of a JPEG.
struct FrameCursor {
  FrameCursor() = default;
  FrameCursor(const Leaf& leaf, FrameRef frame);

  FrameRef ref{};
  uint64_t address = 0;      // of the next piece
  size_t item_bytes = 0;     // in the pieces
  size_t bytes_left = 0;     // in the pieces to come
  bool is_one_tile = false;  // whose size is the ref's
  bool may_be_jpeg = false;
};

// Fetches and decodes the pieces of frames, with their keys. It owns the last few keys. One per thread.
// All calls throw CorruptError, which source() is to blame for.
class TileReader {
 public:
  // As many as the tiles of a 480x640 colour frame, whose keys next_X and a sequence then find decoded.
  static constexpr size_t kKeptKeys = 8;

  // It reads the view that `rows` uses, through their Fetcher.
  explicit TileReader(Rows& rows) : rows_(rows) {}

  // Call it when they use another.
  void forget_view() {
    source_.reset();
    buffer_.size = key_buffer_.size = 0;
  }
  void start_near(const SegmentRef& owner) { source_ = owner; }
  [[nodiscard]] const Segment& source() const { return *source_; }

  // Moves the cursor past a piece, and returns the piece's size. decode() must come before the next call.
  size_t advance(FrameCursor& cursor);
  // A piece of a colour frame has a part of each plane, one after another.
  void decode(const FrameCursor& cursor, std::span<std::byte> out);
  // In its place: puts each of those parts straight into its plane, if the codec can.
  bool try_decode_apart(size_t bytes, PictureTarget out);

  // Passes on the tiles of a frame of format 2 as they are.
  void each_tile(FrameRef ref, const std::function<void(const Tile&)>& visit);
  // Passes on the addresses that a whole frame needs: those of its tiles, and of their keys.
  void each_range(FrameCursor cursor, const std::function<void(uint64_t begin, uint64_t end)>& visit);

 private:
  ByteSpan fetch(uint64_t address, size_t size, ReadBuffer& buffer);
  Tile take_tile(uint64_t& address, std::optional<size_t> size = {});
  size_t advance_in_jpeg(FrameCursor& cursor);
  [[nodiscard]] uint64_t key_address() const { return tile_address_ - tile_->key().distance; }
  Tile fetch_key();
  void decode_picture(size_t bytes, PictureTarget out);
  void decode_jpeg_apart(std::byte* out, size_t pitch);

  Rows& rows_;
  ReadBuffer buffer_;
  ReadBuffer key_buffer_;
  SegmentRef source_;

  // What advance() has found.
  std::optional<Tile> tile_;
  uint64_t tile_address_ = 0;
  bool is_jpeg_ = false;
  ByteSpan jpeg_file_;
  Band band_;

  Shelf<Bytes> keys_;
  Shelf<Picture> picture_keys_;
  Picture picture_;
  JpegDecoder jpeg_;
  Bytes jpeg_parts_;
  Bytes jpeg_pixels_;
};

}  // namespace replaydb
