#pragma once

#include "base/bytes.h"

// The lossless codec for camera images. Each byte is predicted from its neighbours or from a key tile, and
// the residuals are packed in as few bits as they need. docs/format.md describes the bytes.
namespace replaydb {

// How a tile's bytes are read as a picture. Any shape that fits is lossless; a wrong one only costs space.
struct PictureShape {
  static constexpr size_t kMaxChannels = 4;
  static constexpr size_t kLargestItem = 2;

  uint16_t width = 0;  // in pixels; zero for no picture
  uint8_t channels = 1;
  uint8_t item_bytes = 1;
  uint8_t channels_first = 0;
  uint8_t less_green = 0;  // channels 0 and 2 are coded as their differences from channel 1

  bool operator==(const PictureShape&) const = default;
  [[nodiscard]] size_t pixel_bytes() const { return size_t{channels} * item_bytes; }
  [[nodiscard]] bool fits(size_t bytes) const;
};
static_assert(sizeof(PictureShape) == 6);

// Where a picture is decoded to.
struct PictureTarget {
  std::byte* bytes = nullptr;
  size_t pitch = 0;  // from one planar channel's start to the next; zero if they are contiguous
};

// A tile in the form that the codec predicts, with one byte plane for each byte of a pixel. It owns the
// buffer of those planes, and keeps it between uses. One thread at a time.
class Picture {
 public:
  // The shape must fit the bytes.
  void split(ByteSpan raw, PictureShape shape);
  // `key` is null, or has this picture's shape and size. Returns the size of the code, if it fits `out`.
  std::optional<size_t> encode(const Picture* key, std::span<std::byte> out);

  // Returns false unless `code` is a valid picture of `raw_bytes` bytes. `prefetch` is the target that join()
  // will get, if the caller knows it.
  [[nodiscard]] bool decode(ByteSpan code, size_t raw_bytes, const Picture* key, PictureTarget prefetch = {});
  // Writes the raw bytes to `out`. This changes the planes, so the picture cannot be used again.
  void join(PictureTarget out);

  [[nodiscard]] PictureShape shape() const { return shape_; }
  [[nodiscard]] size_t size() const { return pixels_ * shape_.pixel_bytes(); }

 private:
  void lay_out(PictureShape shape, size_t raw_bytes);
  [[nodiscard]] Prediction prediction(size_t plane, const Picture* key) const;
  [[nodiscard]] size_t controls_bytes() const;
  [[nodiscard]] size_t offset_of(size_t plane) const { return origin_ + plane * pitch_; }
  std::byte* plane(size_t index) { return &planes_[offset_of(index)]; }
  [[nodiscard]] std::byte* place_of(size_t plane, PictureTarget target) const;
  void apply_green(void (*operation)(std::byte*, const std::byte*, size_t));

  PictureShape shape_;
  size_t pixels_ = 0;
  size_t blocks_ = 0;  // of each plane
  size_t row_bytes_ = 0;
  size_t origin_ = 0;
  size_t pitch_ = 0;
  Bytes planes_;
  Bytes controls_;
};

}  // namespace replaydb
