#pragma once

#include "codec/frame_memory.h"
#include "codec/heap_sink.h"
#include "codec/tile_reader.h"
#include "codec/tile_set.h"

namespace replaydb {

// Stores frames that were encoded for another heap, without decoding them. Each tile is checked and gets an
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
  // Stores one frame, even if the stream has stored it before, and returns its first tile.
  MovedTile move_frame(const ColumnSpec& column, FrameRef ref, std::span<const AddressedTile> sent,
                       FrameMemory& memory);

 private:
  uint64_t append(const ColumnSpec& column, ByteSpan tile, std::optional<uint64_t> key_address);

  HeapSink& heap_;
  ListedTiles sent_;
  TileReader reader_{sent_};
  Bytes tile_;
};

}  // namespace replaydb
