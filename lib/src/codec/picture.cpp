#include "codec/picture.h"

#include <array>

namespace replaydb {
namespace {

// The control bytes come last and are padded to this many, so that the decoder may read past the residuals.
constexpr size_t kFewestControls = 16;

}  // namespace

bool PictureShape::fits(size_t bytes) const {
  return width > 0 && channels >= (less_green != 0 ? 3 : 1) && channels <= kMaxChannels && item_bytes >= 1 &&
         item_bytes <= kLargestItem && channels_first <= 1 && less_green <= 1 && bytes > 0 &&
         bytes % pixel_bytes() == 0;
}

void Picture::lay_out(PictureShape shape, size_t raw_bytes) {
  shape_ = shape;
  pixels_ = raw_bytes / shape.pixel_bytes();
  blocks_ = (pixels_ + kBlockBytes - 1) / kBlockBytes;
  // A block needs all of the row above it, so narrow rows are taken several at a time.
  row_bytes_ = std::min(round_up(kBlockBytes, shape.width), blocks_ * kBlockBytes);
  const size_t margin = round_up(row_bytes_ + 1, kBlockBytes);
  pitch_ = margin + blocks_ * kBlockBytes;
  planes_.resize(std::max(planes_.size(), kBlockBytes + shape.pixel_bytes() * pitch_));
  origin_ = margin + (kBlockBytes - reinterpret_cast<uintptr_t>(planes_.data()) % kBlockBytes);
  for (size_t i = 0; i < shape.pixel_bytes(); ++i) {
    std::memset(plane(i) - margin, 0, margin);
    std::memset(plane(i) + pixels_, 0, blocks_ * kBlockBytes - pixels_);
  }
}

Prediction Picture::prediction(size_t plane, const Picture* key) const {
  return {blocks_, row_bytes_, key != nullptr ? &key->planes_[key->offset_of(plane)] : nullptr};
}

size_t Picture::controls_bytes() const { return std::max(shape_.pixel_bytes() * blocks_, kFewestControls); }

void Picture::apply_green(void (*operation)(std::byte*, const std::byte*, size_t)) {
  const size_t item = shape_.item_bytes;
  for (size_t byte = 0; shape_.less_green != 0 && byte < item; ++byte) {
    operation(plane(byte), plane(item + byte), pixels_);
    operation(plane(2 * item + byte), plane(item + byte), pixels_);
  }
}

void Picture::split(ByteSpan raw, PictureShape shape) {
  lay_out(shape, raw.size());
  const size_t together = shape.channels_first != 0 ? shape.item_bytes : shape.pixel_bytes();
  for (size_t first = 0; first < shape.pixel_bytes(); first += together)
    kernels().split_planes(&raw[first * pixels_], plane(first), pitch_, pixels_, together, 1);
  apply_green(kernels().subtract_bytes);
}

std::byte* Picture::place_of(size_t plane, PictureTarget target) const {
  if (target.pitch == 0) return target.bytes + plane * pixels_;
  return target.bytes + plane / shape_.item_bytes * target.pitch + plane % shape_.item_bytes * pixels_;
}

void Picture::join(PictureTarget out) {
  apply_green(kernels().add_bytes);
  std::array<const std::byte*, PictureShape::kMaxChannels * PictureShape::kLargestItem> planes{};
  for (size_t i = 0; i < shape_.pixel_bytes(); ++i) planes[i] = plane(i);
  const size_t together = shape_.channels_first != 0 ? shape_.item_bytes : shape_.pixel_bytes();
  for (size_t first = 0; first < shape_.pixel_bytes(); first += together)
    kernels().join_planes(&planes[first], place_of(first, out), pixels_, together, 1);
}

std::optional<size_t> Picture::encode(const Picture* key, std::span<std::byte> out) {
  controls_.assign(controls_bytes(), std::byte{0});
  if (out.size() < sizeof shape_ + controls_.size()) return {};
  save(out.data(), shape_);
  std::byte* bits = out.data() + sizeof shape_;
  const std::byte* limit = out.data() + out.size() - controls_.size();
  for (size_t i = 0; i < shape_.pixel_bytes(); ++i) {
    bits = kernels().encode_plane(prediction(i, key), plane(i), &controls_[i * blocks_], bits, limit);
    if (bits == nullptr) return {};
  }
  copy_bytes(bits, controls_);
  return bits + controls_.size() - out.data();
}

bool Picture::decode(ByteSpan code, size_t raw_bytes, const Picture* key, PictureTarget prefetch) {
  if (code.size() < sizeof shape_ || !load<PictureShape>(code.data()).fits(raw_bytes)) return false;
  lay_out(load<PictureShape>(code.data()), raw_bytes);
  if (code.size() < sizeof shape_ + controls_bytes()) return false;
  if (key != nullptr && (key->shape_ != shape_ || key->pixels_ != pixels_)) return false;
  const std::byte* bits = code.data() + sizeof shape_;
  const std::byte* controls = code.last(controls_bytes()).data();
  for (size_t i = 0; i < shape_.pixel_bytes() && bits != nullptr; ++i) {
    bits = kernels().decode_plane(prediction(i, key), controls + i * blocks_, bits, controls, plane(i),
                                  prefetch.bytes != nullptr ? place_of(i, prefetch) : plane(i));
  }
  return bits == controls;
}

}  // namespace replaydb
