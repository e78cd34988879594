#pragma once

#include <map>

#include "codec/frame_encoder.h"

namespace replaydb {

// Encodes blobs. A blob is one value of a framed column that is stored outside any segment, because it is an
// update or belongs to a late column. It has its frame references and then their tiles, and refers to no tile
// outside itself. The encoder owns the latest blob. One thread at a time.
class BlobEncoder : private HeapSink {
 public:
  // Call this when the schema changes, since a column index may then mean another column.
  void forget_columns() { schemas_.clear(); }
  // The blob is valid until the next call.
  ByteSpan encode(const ColumnSpec& column, const ColumnBytes& value);
  // A cell is one step's value for one column, stored apart from the row. Returns what the cell holds: a
  // blob, or the value itself if the column has no frames.
  ByteSpan encode_cell(const ColumnSpec& column, const ColumnBytes& value) {
    return column.framed() ? encode(column, value) : value.bytes;
  }

 private:
  [[nodiscard]] uint64_t next_address() const override { return next_address_; }
  void append_tile(ByteSpan tile, size_t column) override;
  const Schema& schema_of(const ColumnSpec& column);

  FrameEncoder encoder_{*this};
  std::map<size_t, Schema> schemas_;  // a one-column schema for each column index
  uint64_t next_address_ = 0;
  Bytes row_;
  Bytes blob_;
};

}  // namespace replaydb
