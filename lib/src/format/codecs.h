#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// The ways in which a tile, the unit of compression, can be stored. The code is in codec/. Any thread may use
// these constants.
namespace replaydb {

// The numbers and the names are part of the file format. To add a lossless codec:
// - Append it here and to kCodecNames. Segments record their codecs in 32 bits, which limits their number.
// - Add it to has_key_tile() in codec/tile.h if it codes against a key tile (an earlier tile).
// - Try it in TileEncoder::hold_trial() and repeat it in encode_alone(), or try it in
//   encode_against_key_tile().
// - Decode it in Tile::decode(), or in Tile::decode_delta() if it uses a key tile.
// - Give it a name for users in maintenance/info.cpp.
// - Describe it in docs/format.md and docs/cli.md, and test it in tests/unit/codec/.
// A store lists the codecs that it uses, so an older release refuses it by name with no further change.
enum class Codec : uint8_t {
  raw,
  lz4,
  lz4_of_xor,
  patch,
  picture,
  picture_with_key,
  jpeg,
  jpeg_part,
  bfloat16,
  video_key,
  video_delta
};
inline constexpr std::array<std::string_view, 11> kCodecNames = {
    "raw",  "lz4",       "lz4 of xor", "patch",     "picture",    "picture with key",
    "jpeg", "jpeg part", "bfloat16",   "video key", "video delta"};

}  // namespace replaydb
