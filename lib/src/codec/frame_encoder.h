#pragma once

#include "codec/frame_mover.h"
#include "codec/video_encoder.h"
#include "schema/input.h"

namespace replaydb {

// The frames of a value of a fixed shape that is encoded already, and must not lose anything a second time.
// It borrows the tiles.
struct EncodedFrames {
  struct Plane {
    Hash128 identity;  // equal for planes that are equal
    FrameRef ref;
  };

  std::vector<Plane> planes;
  std::span<const AddressedTile> tiles;  // with the key tiles
};

// Splits a step's large values into frames, and stores only those that are new: a frame is reused if its
// 128-bit hash occurs in this step or in the stream's previous one. It owns only scratch buffers. One thread
// at a time.
class FrameEncoder {
 public:
  // See VideoEncoder for `reserved_key_room`.
  explicit FrameEncoder(HeapSink& heap, int64_t reserved_key_room = 0)
      : heap_(heap), video_(reserved_key_room) {}

  // Writes the step's frame references to `row`, and returns the oldest address that they need. The key tiles
  // in `memory` may grow by `key_room` bytes.
  uint64_t encode(const Schema& schema, std::span<const ColumnBytes> step, FrameMemory& memory,
                  int64_t key_room, std::byte* row);
  [[nodiscard]] FrameMover& mover() { return mover_; }

  // Hashes a framed column of the step just encoded, from the hashes that its planes already have.
  [[nodiscard]] static uint64_t fingerprint(const ColumnSpec& column, const FrameMemory& memory);

 private:
  struct Frame {
    const ColumnSpec& column;
    size_t plane;
    std::span<const Hash128> hashes;  // of its planes
    ByteSpan bytes;
  };

  void encode_column(const ColumnSpec& column, ByteSpan planes);
  void move_column(const ColumnSpec& column, const EncodedFrames& frames);
  [[nodiscard]] bool looks_like_colour(const Frame& frame) const;
  bool find_or_store(const Frame& frame, const auto& store_new);
  std::optional<StoredPlane> store(const Frame& frame);
  uint64_t store_tiles(const Frame& frame, size_t item);
  uint64_t store_bands(const Frame& frame, Channels channels);
  uint64_t store_video_band(const ColumnSpec& column, const std::byte* pixels, Band band, TileMemory& memory);
  ByteSpan store_code(const ColumnSpec& column, Codec codec, ByteSpan code, const TileMemory& memory);

  HeapSink& heap_;
  // These two are encode()'s arguments.
  FrameMemory* memory_ = nullptr;
  int64_t key_room_ = 0;
  bool was_lossy_ = false;  // of the column being encoded

  std::vector<StoredPlane> current_;
  KnownPlanes known_;
  std::vector<Hash128> hashes_;
  TileEncoder tiles_;
  JpegEncoder jpeg_;
  VideoEncoder video_;
  FrameMover mover_{heap_};
  Bytes planes_;
  Bytes narrowed_;
  Bytes piece_;
};

}  // namespace replaydb
