#pragma once

#include "codec/jpeg.h"
#include "format/codecs.h"

// The stored form of a band of video, and its decoder. docs/format.md describes the bytes.
//
// A key band is one abbreviated JPEG. A delta band has only the blocks that its key band cannot supply: a bit
// for each block, and the changed blocks packed into one small JPEG. Every delta refers straight to its key,
// so reading a frame takes two decodes at most, and errors never add up.
namespace replaydb {

// Bands are small, so that a still part of the picture keeps its key while another part moves, and so that a
// key fits one tile at any usual quality.
inline constexpr size_t kVideoBandBytes = 320 * kKiB;

// Starts the code of both kinds of band.
struct VideoHeader {
  uint16_t rows = 0;
  uint16_t width = 0;
  uint8_t channels = 1;
  uint8_t quality = 0;

  bool operator==(const VideoHeader&) const = default;
  [[nodiscard]] Band band() const { return {rows, width, channels}; }
  // Throws CorruptError unless `code` starts with a valid header.
  static VideoHeader of(ByteSpan code);
};
static_assert(sizeof(VideoHeader) == 6);

JpegTables video_tables(int quality);
// The quantiser's step for the coarsest detail of the brightness, which tolerances are measured in.
double video_step(int quality);

// The blocks of a band, numbered row by row. Those at the right and bottom edges may be cut off.
struct BlockGrid {
  struct Block {
    size_t offset;  // of its first byte in the band
    size_t rows;
    size_t row_bytes;
  };

  explicit BlockGrid(Band of, size_t block_side = kBlockSide)
      : band(of), side(block_side), columns((of.width + side - 1) / side) {}

  [[nodiscard]] size_t size() const { return columns * ((band.rows + side - 1) / side); }
  [[nodiscard]] size_t bitmap_bytes() const { return (size() + 7) / 8; }
  [[nodiscard]] Block operator[](size_t index) const {
    const size_t top = index / columns * side;
    const size_t left = index % columns * side;
    return {(top * band.width + left) * band.channels, std::min(side, band.rows - top),
            std::min(side, band.width - left) * band.channels};
  }

  Band band;
  size_t side;
  size_t columns;
};

// Returns the size of the picture that holds `blocks` changed blocks, which is at least one.
Band packed_band(size_t blocks, size_t channels);

// Decodes bands at 1 / `shrink` of their size. It owns only scratch buffers. One thread at a time. Its calls
// throw CorruptError.
class VideoDecoder {
 public:
  void decode_key(ByteSpan code, size_t shrink, std::byte* pixels);
  // `pixels` holds the decoded key, whose header equals the delta's. The changed blocks are written over it.
  void apply_delta(ByteSpan code, size_t shrink, std::byte* pixels);

 private:
  JpegDecoder jpeg_;
  Bytes packed_;
};

}  // namespace replaydb
