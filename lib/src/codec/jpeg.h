#pragma once

#include <array>
#include <memory>

#include "base/bytes.h"

// Encodes and decodes JPEG with libjpeg-turbo. An encoder or decoder owns that library's state, and is for
// one thread at a time.
namespace replaydb {

// A picture is coded in bands of whole rows, each a JPEG file, which bounds a decoder's memory.
inline constexpr size_t kLargestBand = kMiB;
// At the best quality, a JPEG of noise is larger than its pixels.
inline constexpr size_t kLargestJpeg = 4 * kLargestBand;
// With the colours at half the resolution, JPEG codes a picture in squares of this many pixels a side.
inline constexpr size_t kBlockSide = 16;

// The size of a band. A pixel has one channel for grey, or three for red, green and blue.
struct Band {
  size_t rows = 0;
  size_t width = 0;
  size_t channels = 1;

  bool operator==(const Band&) const = default;
  [[nodiscard]] size_t row_bytes() const { return width * channels; }
  [[nodiscard]] size_t bytes() const { return rows * row_bytes(); }
  [[nodiscard]] Band shrunk(size_t by) const { return {rows / by, width / by, channels}; }
};

// Returns the number of rows in each band of a picture but the last: whole blocks, which take at most
// `most_bytes` if one row of blocks does.
size_t band_rows(size_t row_bytes, size_t most_bytes);

// The tables of an abbreviated JPEG, which is a file that leaves its tables out. Each pair has the table for
// brightness and then that for the colours.
struct JpegTables {
  struct Huffman {
    std::array<uint8_t, 16> counts;    // of the codes of 1 to 16 bits
    std::array<uint8_t, 162> symbols;  // in the order of their codes
  };

  std::array<std::array<uint8_t, 64>, 2> steps;  // of the quantiser, row by row
  std::array<Huffman, 2> dc;
  std::array<Huffman, 2> ac;
};

// Whether three channels are coded as brightness and colours, or each as a grey picture would be.
enum class Channels { blended, apart };

// The library keeps tables between files, so give an encoder or a decoder either whole files or abbreviated
// ones. A returned file is valid until the next call.
class JpegEncoder {
 public:
  JpegEncoder();
  ~JpegEncoder();

  ByteSpan encode(const std::byte* pixels, Band band, int quality, Channels channels = Channels::blended);
  ByteSpan encode_abbreviated(const std::byte* pixels, Band band, const JpegTables& tables);

 private:
  struct State;

  ByteSpan encode_with(const std::byte* pixels, Band band, const auto& start);

  std::unique_ptr<State> state_;  // made by the first call
  Bytes file_;
};

// The calls throw CorruptError for a damaged file, and for one that is not of the size `band`. They divide
// the sides by `shrink`, which is 1, 2, 4 or 8, and must divide them evenly.
class JpegDecoder {
 public:
  JpegDecoder();
  ~JpegDecoder();

  Band measure(ByteSpan file);
  void decode(ByteSpan file, Band band, size_t shrink, std::byte* pixels);
  // Repeats each colour sample instead of blending neighbours, so that no block depends on another.
  void decode_abbreviated(ByteSpan file, Band band, size_t shrink, const JpegTables& tables,
                          std::byte* pixels);

 private:
  struct State;

  void read_pixels(Band band, size_t shrink, std::byte* pixels);

  std::unique_ptr<State> state_;  // made by the first call
  Bytes padded_;
};

}  // namespace replaydb
