#pragma once

#include <functional>

#include "codec/frame_memory.h"
#include "codec/jpeg.h"
#include "schema/input.h"

namespace replaydb {

// Takes the tiles that an encoder makes, and appends each at the next heap address.
class HeapSink {
 public:
  virtual ~HeapSink() = default;
  [[nodiscard]] virtual uint64_t next_address() const = 0;
  virtual void append_tile(ByteSpan tile, size_t column) = 0;
};

// Copies the JPEG frames of a step that was read from a store, so that they are not compressed twice. It
// passes `take` each tile of the frame that starts at `plane`, and returns the frame's levels.
using StoredJpeg = std::function<Levels(const ColumnSpec& column, size_t plane,
                                        const std::function<void(const Tile&)>& take)>;

// Splits a step's large values into frames, and stores only those that are new: a frame is reused if its
// 128-bit hash occurs in this step or in the stream's previous one. It owns only scratch buffers. One thread
// at a time.
class FrameEncoder {
 public:
  explicit FrameEncoder(HeapSink& heap) : heap_(heap) {}

  // Writes the step's frame references to `row`, and returns the oldest address that they need. The key tiles
  // in `memory` may grow by `key_room` bytes.
  uint64_t encode(const Schema& schema, std::span<const ColumnBytes> step, FrameMemory& memory,
                  int64_t key_room, std::byte* row, const StoredJpeg& stored_jpeg = {});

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
  [[nodiscard]] bool looks_like_colour(const Frame& frame) const;
  bool find_or_store(const Frame& frame);
  std::optional<StoredPlane> store(const Frame& frame);
  uint64_t store_tiles(const Frame& frame, size_t item, int64_t& key_room);
  void store_jpeg(const Frame& frame);

  HeapSink& heap_;
  // These three are encode()'s arguments.
  FrameMemory* memory_ = nullptr;
  int64_t key_room_ = 0;
  const StoredJpeg* stored_jpeg_ = nullptr;
  bool was_jpeg_ = false;  // of the column being encoded

  std::vector<StoredPlane> current_;
  KnownPlanes known_;
  std::vector<Hash128> hashes_;
  TileEncoder tiles_;
  JpegEncoder jpeg_;
  Bytes planes_;
  Bytes narrowed_;
  Bytes piece_;
};

}  // namespace replaydb
