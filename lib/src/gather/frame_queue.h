#pragma once

#include <unordered_set>

#include "codec/frame_decoder.h"
#include "codec/tile_set.h"
#include "gather/resizing.h"
#include "gather/stored_tiles.h"

namespace replaydb {

// Queues the values of a batch's slice whose frames must be read. For as many values as a plan holds, it
// fetches their tiles, then the key tiles that those tiles are coded against, and then decodes the frames.
// Each thread has its own FrameQueue.
class FrameQueue {
 public:
  struct Output {
    std::byte* bytes;
    const ResizedColumn* resized;  // or null
  };

  explicit FrameQueue(Rows& rows) : rows_(rows), tiles_(rows) {}

  void forget_snapshot() { tiles_.forget_snapshot(); }
  // Starts a slice. If `tile_set` is given, the tiles are checked and put there, and nothing is decoded.
  // `buffer` must have room to resize any value of the slice.
  void start(TileSet* tile_set, std::span<std::byte> buffer);
  // `refs` are the column's frame references in a row. `owner` is the row's segment, and must last until
  // decode() returns.
  void enqueue(const ColumnSpec& column, const std::byte* refs, const SegmentRef& owner, Output out);
  void decode();
  // Decodes an updated value at once, since the next blob will overwrite its buffer.
  void decode_blob(const ColumnSpec& column, const StoredValue& value, Output out);
  // Resizes a value that lies in its row, and so has no frames.
  void resize(const ColumnSpec& column, const std::byte* stored, Output out);

 private:
  struct Job {
    const ColumnSpec* column;
    const SegmentRef* owner;
    size_t refs;  // an offset in refs_
    Output out;
  };
  struct PlannedFrame {
    uint64_t address;
    size_t size;  // of the tiles to scan for links to key tiles
    const SegmentRef* owner;
  };
  enum class Purpose { fetch, read_ahead };

  void finish(const ColumnSpec& column, StoredValue value, const SegmentRef& owner, Output out);
  void decode_resized(const ColumnSpec& column, const std::byte* refs, Output out);
  void plan_frames(const Job& job, Purpose purpose);
  bool want(uint64_t address, size_t size, const SegmentRef& near);
  void plan_key_tiles();
  void read_ahead_from(size_t first_job);

  Rows& rows_;
  StoredTiles tiles_;
  FrameDecoder decoder_{tiles_};
  TileSet* tile_set_ = nullptr;
  std::span<std::byte> buffer_;  // a Reducer's scratch, and after it the value to reduce
  std::unordered_set<uint64_t> collected_frames_;
  std::vector<Job> jobs_;
  Bytes refs_;
  std::vector<PlannedFrame> planned_;
};

}  // namespace replaydb
