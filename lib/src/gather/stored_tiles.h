#pragma once

#include "codec/tile_source.h"
#include "gather/rows.h"

namespace replaydb {

// The tiles of the snapshot that `rows` uses, through their Fetcher. It owns the buffers for those that no
// plan has fetched. One per thread.
class StoredTiles : public TileSource {
 public:
  explicit StoredTiles(Rows& rows) : rows_(rows) {}

  // Call it when they use another snapshot.
  void forget_snapshot() {
    source_.reset();
    for (ReadBuffer& buffer : buffers_) buffer.size = 0;
  }

  // Runs `read`, which fetches frames of a step of `owner`, and blames damage on the segment that has it.
  void read_near(const SegmentRef& owner, auto&& read) {
    source_ = owner;
    try {
      read();
    } catch (const CorruptError& error) {
      fail_segment(*source_, error.what());
    }
  }

  ByteSpan fetch(uint64_t address, size_t size, Purpose purpose) override {
    auto [segment, offset] = rows_.finder().heap_at(address, size, source_);
    if (!segment) fail<CorruptError>("a frame is missing");
    source_ = std::move(segment);
    return {
        rows_.fetcher().get({*source_, Section::heap, offset, size}, buffers_[static_cast<size_t>(purpose)]),
        size};
  }

 private:
  Rows& rows_;
  std::array<ReadBuffer, 2> buffers_;
  SegmentRef source_;
};

}  // namespace replaydb
