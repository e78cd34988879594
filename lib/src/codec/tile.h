#pragma once

#include <optional>

#include "base/bytes.h"

// A frame is stored as tiles at consecutive heap addresses. An address is never used twice in a store, and
// seeds the tile's checksum.
namespace replaydb {

inline constexpr size_t kTileBytes = 128 * kKiB;  // of a frame, before coding

enum class Codec : uint8_t { raw, lz4, lz4_of_xor, patch };

struct TileHeader {
  uint32_t checksum;
  uint32_t codec : 8;
  uint32_t payload_bytes : 24;
};
static_assert(sizeof(TileHeader) == 8);

// Starts the payload of an lz4_of_xor or patch tile.
struct KeyLink {
  uint32_t distance;  // back from this tile's address
  uint32_t tile_bytes;
};
static_assert(sizeof(KeyLink) == 8);

inline constexpr size_t kLargestTile = sizeof(TileHeader) + kTileBytes;

// In a row, one per frame. A frame of several tiles, or a variable one, has its raw size here; one of a
// single fixed tile has its stored size, so that one read fetches it.
struct [[gnu::packed]] FrameRef {
  uint64_t address;
  uint32_t bytes;
};
static_assert(sizeof(FrameRef) == 12);

// These fill `tile`, which has room for kLargestTile, and return its size.
size_t encode_raw_tile(ByteSpan raw, uint64_t address, std::byte* tile);
// Zero if they do not get the tile down to `limit` bytes.
size_t encode_lz4_tile(ByteSpan raw, uint64_t address, size_t limit, std::byte* tile);
size_t encode_xor_tile(ByteSpan difference, KeyLink link, uint64_t address, size_t limit, std::byte* tile);
size_t encode_patch_tile(ByteSpan raw, ByteSpan key, KeyLink link, uint64_t address, size_t limit,
                         std::byte* tile);

// A tile whose checksum holds. All of these throw CorruptError.
class Tile {
 public:
  Tile(ByteSpan bytes, uint64_t address);

  static size_t size_from_header(const std::byte* header);
  // Without checking the bytes, so it is only good for a plan.
  static std::optional<KeyLink> guess_key(ByteSpan bytes);

  [[nodiscard]] bool has_key() const { return codec_ >= Codec::lz4_of_xor; }
  [[nodiscard]] KeyLink key() const { return load<KeyLink>(payload_.data()); }
  // If it has a key, `key` is that tile decoded, of the size of `out`.
  void decode(std::span<std::byte> out, ByteSpan key = {}) const;

 private:
  Codec codec_;
  ByteSpan payload_;
};

}  // namespace replaydb
