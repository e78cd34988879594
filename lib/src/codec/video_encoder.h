#pragma once

#include "codec/tile_memory.h"

namespace replaydb {

// Codes the bands of a video field, each as a delta from its key band or as a new key. It owns only scratch
// buffers. One thread at a time.
class VideoEncoder {
 public:
  // A key keeps its decoded pixels only if that leaves `reserved_room` bytes for other streams' key tiles.
  // Without its pixels a key works just as well, but is decoded again for each frame.
  explicit VideoEncoder(int64_t reserved_room) : reserved_room_(reserved_room) {}

  // Returns the code of a delta from the key in `memory`, or nothing if the band should become a key. The
  // codes of both calls are valid until the next call.
  std::optional<ByteSpan> encode_delta(const std::byte* pixels, VideoHeader header, TileMemory& memory);
  ByteSpan encode_key(const std::byte* pixels, VideoHeader header);

  // Replaces the key in `memory` with the band that was just stored as a key. `tile` is empty if the code
  // took several tiles. The key is kept only if it fits in `key_room` bytes, which is updated.
  void remember_key(const std::byte* pixels, ByteSpan tile, uint64_t address, TileMemory& memory,
                    int64_t& key_room);

 private:
  void compare(const std::byte* pixels, const std::byte* key, const BlockGrid& grid,
               std::vector<BlockError>& errors);
  void find_changes(const BlockGrid& grid, const VideoKey& key, int quality);
  Band pack_changes(const std::byte* pixels, const BlockGrid& grid);
  void append_jpeg(const std::byte* pixels, Band band, int quality);

  const int64_t reserved_room_;
  JpegEncoder jpeg_;
  VideoDecoder decoder_;
  Bytes key_pixels_;
  std::vector<BlockError> errors_;
  std::vector<uint32_t> changed_;
  Bytes packed_;
  Bytes code_;
};

}  // namespace replaydb
