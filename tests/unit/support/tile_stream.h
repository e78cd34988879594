#pragma once

#include <map>

#include "codec/tile_encoder.h"

namespace replaydb::test {

inline Bytes decode_against(const Tile& tile, const Tile& key, size_t raw_bytes) {
  Bytes out(raw_bytes);
  Picture picture;
  if (tile.codec() == Codec::picture_with_key) {
    Picture planes;
    key.decode_planes(planes, raw_bytes);
    tile.decode_planes(picture, raw_bytes, &planes);
    picture.join({out.data()});
  } else if (has_key_tile(tile.codec())) {
    Bytes bytes(raw_bytes);
    key.decode(bytes, picture);
    tile.decode_delta(bytes, out);
  } else {
    tile.decode(out, picture);
  }
  return out;
}

// Encodes the tiles at one place in a stream's consecutive frames, and keeps them in a heap to decode them
// again.
class TileStream {
 public:
  explicit TileStream(PictureShape shape) : shape_(shape) {}

  Bytes round_trip(ByteSpan raw) {
    const uint64_t address = end_;
    const ByteSpan bytes = encoder_.encode(raw, shape_, address, memory_, room_);
    ++memory_.key_age;
    end_ += bytes.size();
    const Tile tile(heap_[address] = Bytes(bytes.begin(), bytes.end()), address);
    const uint64_t key = address - (has_key_tile(tile.codec()) ? tile.key_link().distance : 0);
    return decode_against(tile, Tile(heap_.at(key), key), raw.size());
  }

  [[nodiscard]] const Bytes& last_tile() const { return heap_.rbegin()->second; }
  [[nodiscard]] Codec last_codec() const { return codec_of(last_tile()); }

 private:
  PictureShape shape_;
  TileEncoder encoder_;
  TileMemory memory_;
  int64_t room_ = kMiB;
  uint64_t end_ = 0;
  std::map<uint64_t, Bytes> heap_;
};

}  // namespace replaydb::test
