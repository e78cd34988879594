#pragma once

#include <functional>

#include "codec/frame_memory.h"
#include "codec/jpeg.h"
#include "schema/input.h"

namespace replaydb {

// Where tiles go.
class HeapSink {
 public:
  virtual ~HeapSink() = default;
  [[nodiscard]] virtual uint64_t next_address() const = 0;
  virtual void append_tile(ByteSpan tile, size_t column) = 0;
};

// For a step that was read from a store: gives `take` each tile of the JPEG frame that starts at a plane, so
// that it suffers no second loss. Returns the frame's levels.
using StoredJpeg = std::function<Levels(const ColumnSpec& column, size_t plane,
                                        const std::function<void(const Tile&)>& take)>;

// Cuts a step into frames, and stores those that its stream has not just stored. Frames are recognised by a
// 128-bit hash. One thread at a time.
class FrameEncoder {
 public:
  explicit FrameEncoder(HeapSink& heap) : heap_(heap) {}

  // Writes the step's frame references to `row`. Returns the oldest address that they need. `room` is by how
  // many bytes the memory's keys may grow.
  uint64_t encode(const Schema& schema, std::span<const ColumnBytes> step, FrameMemory& memory,
                  int64_t key_room, std::byte* row, const StoredJpeg& stored_jpeg = {});

  // Of a framed column of the step just encoded: equal for equal bytes.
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
