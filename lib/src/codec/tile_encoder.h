#pragma once

#include "codec/tile.h"

namespace replaydb {

// What one place in a stream's frames has shown. Forgetting it costs only space and time.
struct TileMemory {
  Bytes key_tile;  // a whole tile, or none
  uint64_t key_address = 0;
  uint32_t key_raw_bytes = 0;
  uint8_t key_age = 0;         // in steps
  uint8_t backoff_frames = 0;  // to store before trying a key again
  uint8_t frames_to_trial = 0;
  Codec winner : 7 = Codec::raw;  // of the last trial
  bool less_green : 1 = false;
};

// Codes tiles with no loss, each in the way that pays. One thread at a time.
class TileEncoder {
 public:
  // The tile lasts until the next call. `shape` fits `raw`, or is none. A key is kept only if `key_room`
  // has its bytes, which it takes from there.
  ByteSpan encode(ByteSpan raw, PictureShape shape, uint64_t address, TileMemory& memory, int64_t& key_room);
  // A tile of a code that is made elsewhere.
  ByteSpan wrap(Codec codec, ByteSpan code, uint64_t address);

 private:
  // Each of these makes its code the best so far, if the tile then has at most `limit_` bytes.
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
  ByteSpan seal(uint64_t address);

  Bytes best_ = Bytes(kLargestTile);
  Bytes attempt_ = Bytes(kLargestTile);
  size_t size_ = 0;  // of the best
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
