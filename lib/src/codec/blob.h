#pragma once

#include <map>

#include "codec/frame_encoder.h"

namespace replaydb {

// A blob is one value of a framed column that lies outside any segment: its frame references, and then their
// tiles, which refer to nothing else. This makes them. One thread at a time.
class BlobEncoder : private HeapSink {
 public:
  // Call it when an index may have come to mean another column.
  void forget_columns() { schemas_.clear(); }
  // Valid until the next call. `stored_jpeg` is as for FrameEncoder.
  ByteSpan encode(const ColumnSpec& column, const ColumnBytes& value, const StoredJpeg& stored_jpeg = {});
  // What a cell holds of a value: its blob, or the value itself if the column has no frames.
  ByteSpan encode_cell(const ColumnSpec& column, const ColumnBytes& value) {
    return column.framed() ? encode(column, value) : value.bytes;
  }

 private:
  [[nodiscard]] uint64_t next_address() const override { return next_address_; }
  void append_tile(ByteSpan tile, size_t column) override;
  const Schema& schema_of(const ColumnSpec& column);

  FrameEncoder encoder_{*this};
  std::map<size_t, Schema> schemas_;  // each has one column
  uint64_t next_address_ = 0;
  Bytes row_;
  Bytes blob_;
};

}  // namespace replaydb
