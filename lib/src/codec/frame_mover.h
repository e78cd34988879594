#pragma once

#include "codec/frame_encoder.h"
#include "codec/tile_reader.h"
#include "codec/tile_set.h"

namespace replaydb {

// Stores frames that another process has encoded, without decoding them. Each tile is checked and gets an
// address in this heap, so its checksum and its link to its key tile are written anew. A frame or key tile
// that the stream has just stored is not stored again. It owns only scratch buffers. One thread at a time.
class FrameMover {
 public:
  explicit FrameMover(HeapSink& heap) : heap_(heap) {}

  // Changes the row's frame references from the sender's addresses to the heap's, and returns the oldest
  // address that they need. Throws CorruptError if a tile that the row needs is damaged or missing from
  // `sent`.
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
