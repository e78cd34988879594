#pragma once

#include <memory>

#include "base/bytes.h"

// Encodes and decodes whole JPEG files with libjpeg-turbo. An encoder or decoder owns a handle of that
// library, and is for one thread at a time.
namespace replaydb {

// A picture is coded in bands of whole rows, each a JPEG file, which bounds a decoder's memory.
inline constexpr size_t kLargestBand = kMiB;
// At the best quality, a JPEG of noise is larger than its pixels.
inline constexpr size_t kLargestJpeg = 4 * kLargestBand;

// The size of a band. A pixel has one channel for grey, or three for red, green and blue.
struct Band {
  size_t rows = 0;
  size_t width = 0;
  size_t channels = 1;

  [[nodiscard]] size_t bytes() const { return rows * width * channels; }
};

// Returns the number of rows in each band of a picture but the last.
size_t band_rows(size_t width, size_t channels);

struct JpegHandleDeleter {
  void operator()(void* handle) const;
};
using JpegHandle = std::unique_ptr<void, JpegHandleDeleter>;

class JpegEncoder {
 public:
  // The returned file is valid until the next call.
  ByteSpan encode(const std::byte* pixels, Band band, int quality);

 private:
  JpegHandle handle_;
  Bytes file_;
};

// Both calls throw CorruptError for a damaged file.
class JpegDecoder {
 public:
  Band measure(ByteSpan file);
  // `band` is what measure() returned, or that with its sides divided by 2, 4 or 8.
  void decode(ByteSpan file, Band band, std::byte* pixels);

 private:
  JpegHandle handle_;
};

}  // namespace replaydb
