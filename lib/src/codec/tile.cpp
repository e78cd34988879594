#include "codec/tile.h"

#include <lz4.h>

#include "codec/bfloat16.h"
#include "codec/patch.h"

namespace replaydb {
namespace {

bool expand_lz4(ByteSpan block, std::span<std::byte> out) {
  const int size = static_cast<int>(out.size());
  return LZ4_decompress_safe(reinterpret_cast<const char*>(block.data()), reinterpret_cast<char*>(out.data()),
                             static_cast<int>(block.size()), size) == size;
}

}  // namespace

void fail_frame() { fail<CorruptError>("a frame is damaged"); }

void seal_tile(Codec codec, uint64_t address, std::span<std::byte> tile) {
  save(tile.data(),
       TileHeader{0, static_cast<uint8_t>(codec), static_cast<uint32_t>(tile.size() - sizeof(TileHeader))});
  save(tile.data(), record_checksum(tile.data(), tile.size(), address));
}

size_t Tile::size_from_header(const std::byte* header) {
  const size_t size = sizeof(TileHeader) + load<TileHeader>(header).payload_bytes;
  if (size > kLargestTile) fail_frame();
  return size;
}

std::optional<KeyLink> Tile::peek_key_link(ByteSpan bytes) {
  if (bytes.size() < sizeof(TileHeader) + sizeof(KeyLink)) return {};
  const auto link = load<KeyLink>(&bytes[sizeof(TileHeader)]);
  return has_key_tile(codec_of(bytes)) && link.tile_bytes <= kLargestTile ? std::optional(link)
                                                                          : std::nullopt;
}

Tile::Tile(ByteSpan bytes, uint64_t address) : bytes_(bytes) {
  if (bytes.size() < sizeof(TileHeader) || size_from_header(bytes.data()) != bytes.size()) fail_frame();
  const auto header = load<TileHeader>(bytes.data());
  if (header.checksum != record_checksum(bytes.data(), bytes.size(), address)) fail_frame();
  if (header.codec >= kCodecNames.size() || bytes.size() < prefix_bytes(codec())) fail_frame();
}

bool Tile::has_three_planes() const {
  if (!is_picture(codec()) || code().size() < sizeof(PictureShape)) return false;
  const auto shape = load<PictureShape>(code().data());
  return shape.channels == 3 && shape.channels_first == 1;
}

void Tile::decode(std::span<std::byte> out, Picture& scratch) const {
  if (codec() == Codec::raw && code().size() == out.size()) return copy_bytes(out.data(), code());
  if (codec() == Codec::lz4 && expand_lz4(code(), out)) return;
  if (codec() == Codec::bfloat16 && widen_bfloat16(code(), out)) return;
  decode_planes(scratch, out.size(), nullptr, {out.data()});
  scratch.join({out.data()});
}

void Tile::decode_delta(ByteSpan key, std::span<std::byte> out) const {
  if (codec() == Codec::patch && apply_patch(code(), key, out)) return;
  if (codec() != Codec::lz4_of_xor || !expand_lz4(code(), out)) fail_frame();
  kernels().exclusive_or(out.data(), key.data(), out.size());
}

void Tile::decode_planes(Picture& into, size_t raw_bytes, const Picture* key, PictureTarget prefetch) const {
  const Codec expected = key != nullptr ? Codec::picture_with_key : Codec::picture;
  if (codec() != expected || !into.decode(code(), raw_bytes, key, prefetch)) fail_frame();
}

}  // namespace replaydb
