#pragma once

#include "codec/frame_encoder.h"
#include "codec/tile_reader.h"
#include "codec/tile_set.h"

namespace replaydb {

// Stores frames that another process has encoded, without decoding them. Each tile is checked, and gets an
// address here, with the checksum and the distance to its key that go with that. A frame or a key that its
// stream has just stored is not stored again. One thread at a time.
class FrameMover {
 public:
  explicit FrameMover(HeapSink& heap) : heap_(heap) {}

  // Turns the row's references from addresses of `sent` into the heap's. Returns the oldest that they need.
  // Throws CorruptError unless `sent` has each frame and key of the row, and they are sound.
  uint64_t move(const Schema& schema, std::span<const AddressedTile> sent, FrameMemory& memory,
                std::byte* row);

 private:
  MovedTile move_frame(const ColumnSpec& column, FrameCursor frame, FrameMemory& memory);
  uint64_t append(const ColumnSpec& column, ByteSpan tile, std::optional<uint64_t> key_address);

  HeapSink& heap_;
  ListedTiles sent_;
  TileReader reader_{sent_};
  Bytes tile_;
};

}  // namespace replaydb
