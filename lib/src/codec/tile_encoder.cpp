#include "codec/tile_encoder.h"

#include <lz4.h>

#include <utility>

#include "codec/bfloat16.h"
#include "codec/patch.h"

namespace replaydb {
namespace {

constexpr uint8_t kLongestBackoff = 15;
constexpr uint8_t kFramesPerTrial = 32;

// Decoding is worth its time only if it saves an eighth.
constexpr size_t worth_decoding(size_t raw_bytes) { return raw_bytes - raw_bytes / 8; }
// Where lz4 does nearly as well as the picture codec, the frames are flat, and lz4 decodes those faster.
constexpr size_t worth_leaving_lz4(size_t lz4_bytes) { return lz4_bytes * 3 / 4; }
// Coded by itself, a tile would be about as large as its key tile, and would decode with no second read.
constexpr size_t worth_a_key_tile(size_t key_bytes) { return key_bytes * 3 / 4; }
// A picture's key tile takes as long to decode as the picture itself, so it must save more.
constexpr size_t worth_a_key_picture(size_t key_bytes) { return key_bytes * 2 / 5; }
// A picture pays a byte for each block that has not changed, and a patch does not.
constexpr bool is_mostly_still(size_t tile_bytes, size_t raw_bytes) {
  return tile_bytes < 3 * raw_bytes / kBlockBytes;
}

std::optional<size_t> compress_lz4(ByteSpan bytes, std::span<std::byte> out) {
  const int size =
      LZ4_compress_default(reinterpret_cast<const char*>(bytes.data()), reinterpret_cast<char*>(out.data()),
                           static_cast<int>(bytes.size()), static_cast<int>(out.size()));
  return size > 0 ? std::optional<size_t>(size) : std::nullopt;
}

}  // namespace

bool TileEncoder::try_code(Codec codec, const auto& encode) {
  const size_t prefix = prefix_bytes(codec);
  if (limit_ <= prefix) return false;
  const std::optional<size_t> size = encode(std::span(attempt_).first(limit_).subspan(prefix));
  if (!size) return false;
  best_.swap(attempt_);
  codec_ = codec;
  size_ = prefix + *size;
  limit_ = size_ - 1;
  return true;
}

bool TileEncoder::try_lz4(Codec codec, ByteSpan bytes) {
  return try_code(codec, [&](std::span<std::byte> out) { return compress_lz4(bytes, out); });
}

bool TileEncoder::try_bfloat16(ByteSpan raw) {
  return try_code(Codec::bfloat16, [&](std::span<std::byte> out) { return narrow_to_bfloat16(raw, out); });
}

bool TileEncoder::lz4_halves_a_sample(ByteSpan raw) {
  const size_t sample_bytes = std::min<size_t>(raw.size(), 512);
  const size_t last = raw.size() - sample_bytes;
  return std::ranges::any_of(std::array{size_t{0}, last / 2, last}, [&](size_t at) {
    return compress_lz4(raw.subspan(at, sample_bytes), std::span(attempt_).first(sample_bytes / 2))
        .has_value();
  });
}

bool TileEncoder::try_picture(ByteSpan raw, PictureShape shape, const Picture* key) {
  if (!shape.fits(raw.size())) return false;
  picture_.split(raw, shape);
  return try_code(key != nullptr ? Codec::picture_with_key : Codec::picture,
                  [&](std::span<std::byte> out) { return picture_.encode(key, out); });
}

bool TileEncoder::try_patch(ByteSpan raw, const TileMemory& memory) {
  if (std::exchange(key_bytes_address_, UINT64_MAX) != memory.key_address) {
    key_bytes_.resize(raw.size());
    Tile(memory.key_tile, memory.key_address).decode(key_bytes_, picture_);
  }
  key_bytes_address_ = memory.key_address;
  return try_code(Codec::patch, [&](std::span<std::byte> out) { return make_patch(raw, key_bytes_, out); });
}

bool TileEncoder::encode_against_key_tile(ByteSpan raw, const TileMemory& memory) {
  if (memory.key_tile.empty() || memory.key_raw_bytes != raw.size()) return false;
  limit_ = worth_a_key_tile(memory.key_tile.size());
  if (codec_of(memory.key_tile) == Codec::picture) {
    limit_ = worth_a_key_picture(memory.key_tile.size());
    if (std::exchange(key_picture_address_, UINT64_MAX) != memory.key_address)
      Tile(memory.key_tile, memory.key_address).decode_planes(key_picture_, raw.size());
    key_picture_address_ = memory.key_address;
    const bool coded = try_picture(raw, key_picture_.shape(), &key_picture_);
    return (is_mostly_still(limit_, raw.size()) && try_patch(raw, memory)) || coded;
  }
  if (try_patch(raw, memory)) return true;
  difference_.assign(raw.begin(), raw.end());
  kernels().exclusive_or(difference_.data(), key_bytes_.data(), raw.size());
  return try_lz4(Codec::lz4_of_xor, difference_);
}

void TileEncoder::hold_trial(ByteSpan raw, PictureShape shape, TileMemory& memory) {
  memory.frames_to_trial = kFramesPerTrial;
  const bool is_halved = try_bfloat16(raw);
  bool coded = (!is_halved || lz4_halves_a_sample(raw)) && try_lz4(Codec::lz4, raw);
  if (coded) limit_ = worth_leaving_lz4(size_);
  coded |= is_halved;
  for (const bool less_green : {true, false}) {
    shape.less_green = less_green ? 1 : 0;
    if (!try_picture(raw, shape, nullptr)) continue;
    memory.less_green = less_green;
    coded = true;
  }
  if (!coded) copy_code(Codec::raw, raw);
  memory.winner = codec_;
}

void TileEncoder::encode_alone(ByteSpan raw, PictureShape shape, TileMemory& memory) {
  limit_ = worth_decoding(raw.size());
  if (memory.frames_to_trial > 0 && memory.winner != Codec::bfloat16) {  // bfloat16's trial is just as quick
    if (memory.winner == Codec::raw) return copy_code(Codec::raw, raw);
    shape.less_green = memory.less_green ? 1 : 0;
    if (memory.winner == Codec::lz4 ? try_lz4(Codec::lz4, raw) : try_picture(raw, shape, nullptr)) return;
  }
  hold_trial(raw, shape, memory);
}

ByteSpan TileEncoder::encode(ByteSpan raw, PictureShape shape, uint64_t address, TileMemory& memory,
                             int64_t& key_room) {
  if (memory.frames_to_trial > 0) --memory.frames_to_trial;
  if (encode_against_key_tile(raw, memory)) {
    memory.last_backoff = 0;
    return seal(address, memory);
  }
  // A key tile that fails on its very first frame suggests a moving camera, so the next key tile would fail
  // too. One failure may be only a cut, so the pause starts short and grows.
  if (!memory.key_tile.empty() && memory.key_age <= 1)
    memory.backoff_frames = memory.last_backoff = std::min<uint8_t>(memory.last_backoff + 1, kLongestBackoff);
  if (memory.backoff_frames > 0) --memory.backoff_frames;
  encode_alone(raw, shape, memory);
  const ByteSpan tile = seal(address, memory);
  key_room += std::ssize(memory.key_tile);
  const bool becomes_key = codec_ != Codec::raw && memory.backoff_frames == 0 && key_room >= std::ssize(tile);
  memory.key_tile = becomes_key ? Bytes(tile.begin(), tile.end()) : Bytes();
  memory.key_address = address;
  memory.key_raw_bytes = raw.size();
  memory.key_age = 0;
  key_room -= std::ssize(memory.key_tile);
  return tile;
}

void TileEncoder::copy_code(Codec codec, ByteSpan code) {
  copy_bytes(&best_[prefix_bytes(codec)], code);
  codec_ = codec;
  size_ = prefix_bytes(codec) + code.size();
}

ByteSpan TileEncoder::seal(uint64_t address, const TileMemory& memory) {
  if (has_key_tile(codec_)) {
    save(&best_[sizeof(TileHeader)], KeyLink{static_cast<uint32_t>(address - memory.key_address),
                                             static_cast<uint32_t>(memory.key_tile.size())});
  }
  const auto tile = std::span(best_).first(size_);
  seal_tile(codec_, address, tile);
  return tile;
}

ByteSpan TileEncoder::wrap(Codec codec, ByteSpan code, uint64_t address, const TileMemory& memory) {
  copy_code(codec, code);
  return seal(address, memory);
}

}  // namespace replaydb
