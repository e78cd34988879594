#pragma once

#include <array>
#include <optional>

#include "codec/picture.h"

// A frame is stored as tiles at consecutive heap addresses. An address is never used twice in a store, and
// seeds the tile's checksum. Any thread may call these.
namespace replaydb {

inline constexpr size_t kTileBytes = 128 * kKiB;  // the most that a tile holds, as bytes and as payload

// The numbers and the names are part of the file format.
enum class Codec : uint8_t {
  raw,
  lz4,
  lz4_of_xor,
  patch,
  picture,
  picture_with_key,
  jpeg,
  jpeg_part,
  bfloat16
};
inline constexpr std::array<std::string_view, 9> kCodecNames = {
    "raw", "lz4", "lz4 of xor", "patch", "picture", "picture with key", "jpeg", "jpeg part", "bfloat16"};

constexpr bool has_key_tile(Codec codec) {
  return codec == Codec::lz4_of_xor || codec == Codec::patch || codec == Codec::picture_with_key;
}

constexpr bool is_picture(Codec codec) { return codec == Codec::picture || codec == Codec::picture_with_key; }

struct TileHeader {
  uint32_t checksum;
  uint32_t codec : 8;
  uint32_t payload_bytes : 24;
};
static_assert(sizeof(TileHeader) == 8);

// Starts the payload of a tile that has a key.
struct KeyLink {
  uint32_t distance;  // back from this tile's address
  uint32_t tile_bytes;
};
static_assert(sizeof(KeyLink) == 8);

inline constexpr size_t kLargestTile = sizeof(TileHeader) + kTileBytes;

// What comes before the code.
constexpr size_t prefix_bytes(Codec codec) {
  return sizeof(TileHeader) + (has_key_tile(codec) ? sizeof(KeyLink) : 0);
}
// Writes the header of a tile whose payload is in place.
void seal_tile(Codec codec, uint64_t address, std::span<std::byte> tile);
inline Codec codec_of(ByteSpan tile) { return static_cast<Codec>(load<TileHeader>(tile.data()).codec); }

// A tile whose checksum holds. All of these throw CorruptError.
class Tile {
 public:
  Tile(ByteSpan bytes, uint64_t address);

  static size_t size_from_header(const std::byte* header);
  // Without checking the bytes, so it is only good for a plan.
  static std::optional<KeyLink> peek_key_link(ByteSpan bytes);

  [[nodiscard]] ByteSpan bytes() const { return bytes_; }
  [[nodiscard]] Codec codec() const { return codec_of(bytes_); }
  [[nodiscard]] KeyLink key_link() const { return load<KeyLink>(&bytes_[sizeof(TileHeader)]); }
  [[nodiscard]] ByteSpan code() const { return bytes_.subspan(prefix_bytes(codec())); }

  // Whether it is a picture whose bytes are three channels, one after another.
  [[nodiscard]] bool has_three_planes() const;

  // Of a tile that has no key.
  void decode(std::span<std::byte> out, Picture& scratch) const;
  // Of an XOR or a patch. The key has the size of `out`.
  void decode_delta(ByteSpan key, std::span<std::byte> out) const;
  // Of a picture, with a key if and only if it has one. The other arguments are those of Picture::decode().
  void decode_planes(Picture& into, size_t raw_bytes, const Picture* key = nullptr,
                     PictureTarget prefetch = {}) const;

 private:
  ByteSpan bytes_;
};

[[noreturn]] void fail_frame();

}  // namespace replaydb
