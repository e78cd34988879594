#pragma once

#include "codec/tile.h"
#include "codec/tile_memory.h"

namespace replaydb {

// Compresses tiles without loss. It tries the key tile first, and then the codec that won the last trial, in
// which all the codecs that need no key tile were compared. It owns only scratch buffers. One thread at a
// time.
class TileEncoder {
 public:
  // The returned tile is valid until the next call. `shape` fits `raw`, or has a width of zero. The tile
  // becomes the key tile only if it fits in `key_room` bytes, and `key_room` is updated.
  ByteSpan encode(ByteSpan raw, PictureShape shape, uint64_t address, TileMemory& memory, int64_t& key_room);
  // Makes a tile from a code that was produced elsewhere, such as a JPEG file. `memory` has its key tile, if
  // the codec uses one.
  ByteSpan wrap(Codec codec, ByteSpan code, uint64_t address, const TileMemory& memory);

 private:
  // Each try_ function makes its code the best so far, if the tile then has at most `limit_` bytes.
  bool try_code(Codec codec, const auto& encode);
  bool try_lz4(Codec codec, ByteSpan bytes);
  bool try_bfloat16(ByteSpan raw);
  bool try_picture(ByteSpan raw, PictureShape shape, const Picture* key);
  bool try_patch(ByteSpan raw, const TileMemory& memory);

  bool lz4_halves_a_sample(ByteSpan raw);
  bool encode_against_key_tile(ByteSpan raw, const TileMemory& memory);
  void encode_alone(ByteSpan raw, PictureShape shape, TileMemory& memory);
  void hold_trial(ByteSpan raw, PictureShape shape, TileMemory& memory);
  void copy_code(Codec codec, ByteSpan code);
  ByteSpan seal(uint64_t address, const TileMemory& memory);

  Bytes best_ = Bytes(kLargestTile);
  Bytes attempt_ = Bytes(kLargestTile);
  size_t size_ = 0;  // of the tile in `best_`
  Codec codec_ = Codec::raw;
  size_t limit_ = 0;
  Picture picture_;
  Picture key_picture_;
  uint64_t key_picture_address_ = UINT64_MAX;
  Bytes key_bytes_;
  uint64_t key_bytes_address_ = UINT64_MAX;
  Bytes difference_;
};

}  // namespace replaydb
