#pragma once

#include <map>

#include "codec/frame_encoder.h"

namespace replaydb {

// A blob is one value of a framed leaf that lies outside any segment: its frame references, and then their
// tiles, which refer to nothing else. This makes them. One thread at a time.
class BlobEncoder : private HeapSink {
 public:
  // Call it when an index may have come to mean another leaf.
  void forget_leaves() { schemas_.clear(); }
  // Valid until the next call. `stored_jpeg` is as for FrameEncoder.
  ByteSpan encode(const Leaf& leaf, const LeafBytes& value, const StoredJpeg& stored_jpeg = {});
  // What a cell holds of a value: its blob, or the value itself if the leaf has no frames.
  ByteSpan encode_cell(const Leaf& leaf, const LeafBytes& value) {
    return leaf.framed() ? encode(leaf, value) : value.bytes;
  }

 private:
  [[nodiscard]] uint64_t next_address() const override { return next_address_; }
  void append_tile(ByteSpan tile, size_t leaf) override;
  const Schema& schema_of(const Leaf& leaf);

  FrameEncoder encoder_{*this};
  std::map<size_t, Schema> schemas_;  // each has one leaf
  uint64_t next_address_ = 0;
  Bytes row_;
  Bytes blob_;
};

}  // namespace replaydb
