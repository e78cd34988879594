#include "codec/blob.h"

namespace replaydb {

const Schema& BlobEncoder::schema_of(const ColumnSpec& column) {
  if (const auto known = schemas_.find(column.index); known != schemas_.end()) return known->second;
  SchemaRecord record{{}, {column}};
  record.columns[0].field.optional = false;
  return schemas_.emplace(column.index, std::move(record)).first->second;
}

void BlobEncoder::append_tile(ByteSpan tile, size_t /*column*/) {
  blob_.insert(blob_.end(), tile.begin(), tile.end());
  next_address_ += tile.size();
}

ByteSpan BlobEncoder::encode(const ColumnSpec& column, const ColumnBytes& value) {
  const Schema& schema = schema_of(column);
  // Readers cache decoded tiles by address, so a blob's addresses lie far above those of the store's heap.
  // They come from a hash of the value, so that equal values give equal blobs.
  uint64_t hash = hash64(value.bytes, 2 * column.index + (value.was_lossy ? 1 : 0));
  if (value.frames != nullptr) {
    for (const EncodedFrames::Plane& plane : value.frames->planes) hash = hash64(bytes_of(plane.ref), hash);
    for (const AddressedTile& tile : value.frames->tiles) hash = hash64(tile.bytes, hash);
  }
  next_address_ = uint64_t{1} << 59 | hash >> 6;
  row_.assign(schema.row_bytes, std::byte{0});
  blob_.resize(column.planes * sizeof(FrameRef));
  FrameMemory none;
  encoder_.encode(schema, {&value, 1}, none, -1, row_.data());
  copy_bytes(blob_.data(), std::span(row_).subspan(kRowHeaderBytes));
  return blob_;
}

}  // namespace replaydb
