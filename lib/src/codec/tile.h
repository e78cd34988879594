#pragma once

#include <array>
#include <optional>

#include "codec/picture.h"
#include "format/codecs.h"

// The stored form of a tile. Any thread may call these functions.
//
// A tile is the unit of compression: a header with a checksum and a codec, and then a payload. A frame (see
// frame_ref.h) is stored as one or more consecutive tiles in the heap, which is the sequence of all of a
// store's tiles. An address is a byte position in the heap. It is never used twice in a store, and seeds the
// tile's checksum.
//
// Some codecs store a tile as its difference from a key tile, as video codecs do with a key frame. A key tile
// is an earlier tile of the same raw size that can be decoded by itself.
namespace replaydb {

inline constexpr size_t kTileBytes = 128 * kKiB;  // the limit on both a tile's raw bytes and its payload

constexpr bool has_key_tile(Codec codec) {
  return codec == Codec::lz4_of_xor || codec == Codec::patch || codec == Codec::picture_with_key ||
         codec == Codec::video_delta;
}

// Whether the tile holds a band of a lossy picture, or a part of one.
constexpr bool is_band(Codec codec) {
  return codec == Codec::jpeg || codec == Codec::jpeg_part || codec == Codec::video_key ||
         codec == Codec::video_delta;
}

constexpr bool is_picture(Codec codec) { return codec == Codec::picture || codec == Codec::picture_with_key; }

struct TileHeader {
  uint32_t checksum;
  uint32_t codec : 8;
  uint32_t payload_bytes : 24;
};
static_assert(sizeof(TileHeader) == 8);

// Starts the payload of a tile that has a key tile, and says where the key tile is.
struct KeyLink {
  uint32_t distance;  // back from this tile's address
  uint32_t tile_bytes;
};
static_assert(sizeof(KeyLink) == 8);

inline constexpr size_t kLargestTile = sizeof(TileHeader) + kTileBytes;

// Returns how many bytes of a tile come before the codec's own output, its code.
constexpr size_t prefix_bytes(Codec codec) {
  return sizeof(TileHeader) + (has_key_tile(codec) ? sizeof(KeyLink) : 0);
}
// Writes the header of a tile whose payload is in place.
void seal_tile(Codec codec, uint64_t address, std::span<std::byte> tile);
inline Codec codec_of(ByteSpan tile) { return static_cast<Codec>(load<TileHeader>(tile.data()).codec); }

// Whether these bytes are an intact tile whose payload is its raw bytes.
inline bool is_valid_raw_tile(ByteSpan tile, uint64_t address) {
  const auto header = load<TileHeader>(tile.data());
  return codec_of(tile) == Codec::raw && sizeof header + header.payload_bytes == tile.size() &&
         header.checksum == record_checksum(tile.data(), tile.size(), address);
}

// A view of a stored tile whose checksum has been verified. It borrows the bytes. The constructor,
// size_from_header() and the decoding calls throw CorruptError.
class Tile {
 public:
  Tile(ByteSpan bytes, uint64_t address);

  static size_t size_from_header(const std::byte* header);
  // Does not verify the checksum, so use it only to plan reads, or on tiles that this process has just made.
  static std::optional<KeyLink> peek_key_link(ByteSpan bytes);

  [[nodiscard]] ByteSpan bytes() const { return bytes_; }
  [[nodiscard]] Codec codec() const { return codec_of(bytes_); }
  [[nodiscard]] KeyLink key_link() const { return load<KeyLink>(&bytes_[sizeof(TileHeader)]); }
  [[nodiscard]] ByteSpan code() const { return bytes_.subspan(prefix_bytes(codec())); }

  // Whether the tile is a picture whose bytes are three channels, one after another.
  [[nodiscard]] bool has_three_planes() const;

  // Decodes a tile that has no key tile.
  void decode(std::span<std::byte> out, Picture& scratch) const;
  // Decodes an XOR or a patch. `key` is the decoded key tile, and has the size of `out`.
  void decode_delta(ByteSpan key, std::span<std::byte> out) const;
  // Decodes a picture. Pass `key` if and only if the tile has a key tile. See Picture::decode().
  void decode_planes(Picture& into, size_t raw_bytes, const Picture* key = nullptr,
                     PictureTarget prefetch = {}) const;

 private:
  ByteSpan bytes_;
};

[[noreturn]] void fail_frame();

}  // namespace replaydb
