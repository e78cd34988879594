#pragma once

#include "gather/frame_queue.h"

namespace replaydb {

// Copies short values that are one uncompressed tile, such as vectors of floats, into a batch. For these,
// decoding as a frame would cost more than the bytes do. Any value that turns out to be compressed or
// damaged, or that one plan cannot hold, goes to the FrameQueue. Each thread has its own RawTiles.
class RawTiles {
 public:
  RawTiles(Rows& rows, FrameQueue& frames) : rows_(rows), frames_(frames) {}

  // Whether the column's values are worth trying.
  static bool suits(const ColumnSpec& column) {
    return column.layout == Layout::stacked && column.planes == 1 && column.bytes <= 4 * kKiB &&
           !is_lossy(column.field);
  }

  void start() { values_.clear(); }
  // The arguments are as for FrameQueue::enqueue().
  void enqueue(const ColumnSpec& column, const std::byte* refs, const SegmentRef& owner, std::byte* out) {
    const FrameRef ref = FrameRef::at(refs, 0);
    if (ref.bytes != sizeof(TileHeader) + column.bytes || ref.levels() != Levels::none || ref.is_colour)
      return frames_.enqueue(column, refs, owner, {out, nullptr});
    Value& value = values_.emplace_back();
    value.column = &column;
    value.owner = &owner;
    value.out = out;
    std::memcpy(&value.ref, refs, sizeof ref);
  }
  // Call this before FrameQueue::decode().
  void copy();

 private:
  struct Value {
    const ColumnSpec* column;
    const SegmentRef* owner;
    std::byte* out;
    const std::byte* peeked;  // null unless the tile is in RAM
    FrameRef ref;
  };

  size_t locate();
  void prefetch_tile(size_t index) const;
  void finish(const Value& value, const std::byte* tile);

  Rows& rows_;
  FrameQueue& frames_;
  std::vector<Value> values_;
  std::vector<std::pair<Value*, Finder::HeapRef>> planned_;
};

}  // namespace replaydb
