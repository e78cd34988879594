#pragma once

#include "codec/video.h"

// What an encoder remembers between the frames of a stream. Whoever encodes the stream owns these structs.
// One thread at a time.
namespace replaydb {

// Belongs to a key tile that is a band of video.
struct VideoKey {
  std::vector<BlockError> errors;  // of the key's own blocks, which estimate what coding a block would lose
  Bytes pixels;                    // decoded, or empty
  // These two count the key and its deltas so far.
  size_t group_bytes = 0;
  size_t group_frames = 1;
  bool is_worn = false;  // the deltas have grown, so that a new key would pay

  [[nodiscard]] size_t bytes() const {
    return sizeof(VideoKey) + errors.capacity() * sizeof(BlockError) + pixels.capacity();
  }
};

// What the encoder remembers about one tile position in a stream's frames: the key tile, and the codec that
// worked best. Forgetting it only costs space and time.
struct TileMemory {
  Bytes key_tile;  // as stored, or empty
  std::unique_ptr<VideoKey> video;
  uint64_t key_address = 0;
  uint32_t key_raw_bytes = 0;
  uint8_t key_age = 0;             // in steps
  uint8_t backoff_frames : 4 = 0;  // frames to store before keeping a key tile again
  uint8_t last_backoff : 4 = 0;    // since a key tile was last of use
  uint8_t frames_to_trial = 0;
  Codec winner : 7 = Codec::raw;  // of the last trial
  bool less_green : 1 = false;

  [[nodiscard]] size_t key_bytes() const { return key_tile.capacity() + (video ? video->bytes() : 0); }
  void forget_key() {
    key_tile = Bytes();
    video.reset();
  }
};

}  // namespace replaydb
