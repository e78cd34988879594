#pragma once

#include <memory>

#include "base/bytes.h"

// Whole JPEG files, through libjpeg-turbo. An encoder or a decoder belongs to one thread at a time.
namespace replaydb {

// A picture is coded in bands of whole rows, which bounds what a decoder holds.
inline constexpr size_t kLargestBand = kMiB;
// Noise at the best quality grows.
inline constexpr size_t kLargestJpeg = 4 * kLargestBand;

// Grey pixels, or red, green and blue for each.
struct Band {
  size_t rows = 0;
  size_t width = 0;
  size_t channels = 1;

  [[nodiscard]] size_t bytes() const { return rows * width * channels; }
};

// How many rows the bands of such a picture have, but for its last.
size_t band_rows(size_t width, size_t channels);

struct JpegHandleDeleter {
  void operator()(void* handle) const;
};
using JpegHandle = std::unique_ptr<void, JpegHandleDeleter>;

class JpegEncoder {
 public:
  // The file lasts until the next call.
  ByteSpan encode(const std::byte* pixels, Band band, int quality);

 private:
  JpegHandle handle_;
  Bytes file_;
};

// These throw CorruptError.
class JpegDecoder {
 public:
  Band measure(ByteSpan file);
  void decode(ByteSpan file, Band band, std::byte* pixels);

 private:
  JpegHandle handle_;
};

}  // namespace replaydb
