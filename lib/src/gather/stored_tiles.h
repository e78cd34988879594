#pragma once

#include "codec/tile_source.h"
#include "gather/rows.h"

namespace replaydb {

// Reads the tiles of the snapshot that `rows` uses, through the Fetcher of `rows`. It owns the buffers for
// the tiles that no plan has fetched. Each thread has its own StoredTiles.
class StoredTiles : public TileSource {
 public:
  explicit StoredTiles(Rows& rows) : rows_(rows) {}

  // Call this when the Rows switch to another snapshot.
  void forget_snapshot() {
    source_.reset();
    for (ReadBuffer& buffer : buffers_) buffer.size = 0;
  }

  // Runs `read`, which fetches the frames of one value: from `blob` if an update gave the value, and
  // otherwise from `owner`, which is the step's segment, or the segments before it. Damage outside a blob is
  // blamed on the segment that was read last.
  void read_frames(const SegmentRef& owner, const BlobTiles* blob, auto&& read) {
    blob_ = blob;
    if (blob != nullptr) return read();
    source_ = owner;
    try {
      read();
    } catch (const CorruptError& error) {
      fail_check(*source_, error.what());
    }
  }

  ByteSpan fetch(uint64_t address, size_t size, Purpose purpose) override {
    if (blob_ != nullptr) {
      const uint64_t at = address - blob_->address;
      if (at > blob_->bytes.size() || size > blob_->bytes.size() - at)
        fail<CorruptError>("an update is damaged");
      return blob_->bytes.subspan(at, size);
    }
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
  SegmentRef source_;  // the segment that was read last
  const BlobTiles* blob_ = nullptr;
};

}  // namespace replaydb
