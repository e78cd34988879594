#include "codec/tile.h"

#include <lz4.h>

#include <algorithm>

#include "codec/patch.h"

namespace replaydb {
namespace {

constexpr size_t kLinkedHeaderBytes = sizeof(TileHeader) + sizeof(KeyLink);

size_t seal_tile(Codec codec, size_t size, uint64_t address, std::byte* tile) {
  save(tile, TileHeader{0, static_cast<uint8_t>(codec), static_cast<uint32_t>(size - sizeof(TileHeader))});
  save(tile, record_checksum(tile, size, address));
  return size;
}

size_t compress_after(size_t prefix, ByteSpan raw, size_t limit, std::byte* tile) {
  limit = std::min(limit, kLargestTile);
  if (limit <= prefix) return 0;
  const int size =
      LZ4_compress_default(reinterpret_cast<const char*>(raw.data()), reinterpret_cast<char*>(tile + prefix),
                           static_cast<int>(raw.size()), static_cast<int>(limit - prefix));
  return size > 0 ? prefix + size : 0;
}

[[noreturn]] void fail_tile() { fail<CorruptError>("a frame is damaged"); }

}  // namespace

size_t encode_raw_tile(ByteSpan raw, uint64_t address, std::byte* tile) {
  copy_bytes(tile + sizeof(TileHeader), raw);
  return seal_tile(Codec::raw, sizeof(TileHeader) + raw.size(), address, tile);
}

size_t encode_lz4_tile(ByteSpan raw, uint64_t address, size_t limit, std::byte* tile) {
  const size_t size = compress_after(sizeof(TileHeader), raw, limit, tile);
  return size == 0 ? 0 : seal_tile(Codec::lz4, size, address, tile);
}

size_t encode_xor_tile(ByteSpan difference, KeyLink link, uint64_t address, size_t limit, std::byte* tile) {
  save(tile + sizeof(TileHeader), link);
  const size_t size = compress_after(kLinkedHeaderBytes, difference, limit, tile);
  return size == 0 ? 0 : seal_tile(Codec::lz4_of_xor, size, address, tile);
}

size_t encode_patch_tile(ByteSpan raw, ByteSpan key, KeyLink link, uint64_t address, size_t limit,
                         std::byte* tile) {
  if (limit < kLinkedHeaderBytes) return 0;
  save(tile + sizeof(TileHeader), link);
  const auto size = make_patch(raw, key, {tile + kLinkedHeaderBytes, tile + std::min(limit, kLargestTile)});
  return size ? seal_tile(Codec::patch, kLinkedHeaderBytes + *size, address, tile) : 0;
}

size_t Tile::size_from_header(const std::byte* header) {
  const size_t size = sizeof(TileHeader) + load<TileHeader>(header).payload_bytes;
  if (size > kLargestTile) fail_tile();
  return size;
}

std::optional<KeyLink> Tile::guess_key(ByteSpan bytes) {
  if (bytes.size() < kLinkedHeaderBytes) return {};
  const auto link = load<KeyLink>(bytes.data() + sizeof(TileHeader));
  const bool has_key = static_cast<Codec>(load<TileHeader>(bytes.data()).codec) >= Codec::lz4_of_xor;
  return has_key && link.tile_bytes <= kLargestTile ? std::optional(link) : std::nullopt;
}

Tile::Tile(ByteSpan bytes, uint64_t address) {
  if (bytes.size() < sizeof(TileHeader) || size_from_header(bytes.data()) != bytes.size()) fail_tile();
  const auto header = load<TileHeader>(bytes.data());
  if (header.checksum != record_checksum(bytes.data(), bytes.size(), address)) fail_tile();
  codec_ = static_cast<Codec>(header.codec);
  payload_ = bytes.subspan(sizeof(TileHeader));
  if (codec_ > Codec::patch || (has_key() && payload_.size() < sizeof(KeyLink))) fail_tile();
}

void Tile::decode(std::span<std::byte> out, ByteSpan key) const {
  if (codec_ == Codec::raw) {
    if (payload_.size() != out.size()) fail_tile();
    copy_bytes(out.data(), payload_);
    return;
  }
  const ByteSpan block = payload_.subspan(has_key() ? sizeof(KeyLink) : 0);
  if (codec_ == Codec::patch) {
    if (!apply_patch(block, key, out)) fail_tile();
    return;
  }
  const int size = static_cast<int>(out.size());
  if (LZ4_decompress_safe(reinterpret_cast<const char*>(block.data()), reinterpret_cast<char*>(out.data()),
                          static_cast<int>(block.size()), size) != size) {
    fail_tile();
  }
  if (has_key()) kernels().exclusive_or(out.data(), key.data(), out.size());
}

}  // namespace replaydb
