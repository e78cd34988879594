#pragma once

#include "lmdb/edit.h"
#include "updates/changes.h"

// Lays cells out as overlays and blobs as packs, for the live version of an Edit, in the thread that has
// that.
namespace replaydb {

// The lines of one overlay while they change.
class OverlayImage {
 public:
  // Of the overlay that has that seq. Damaged lines of `old` stay damaged.
  OverlayImage(const ColumnSpec& column, uint64_t seq, const Overlay* old = nullptr,
               const File* file = nullptr);

  [[nodiscard]] bool covers(uint64_t seq) const { return shape_.first_seq(seq) == first_seq_; }
  void set(uint64_t seq, const std::byte* cell);
  void put(Edit& edit);  // in place of the old one

 private:
  uint32_t column_;
  OverlayShape shape_;
  uint64_t first_seq_;
  const Overlay* old_;
  Bytes lines_;
  std::vector<bool> damaged_;
};

// Fills one pack after another with the blobs of one column.
class PackWriter {
 public:
  using CellSink = std::function<void(uint64_t seq, const BlobCell& cell)>;

  // `sink` gets each step's cell once its pack is in the Edit, which may spill then.
  PackWriter(Edit& edit, size_t column, CellSink sink)
      : edit_(edit), column_(column), sink_(std::move(sink)) {}

  // It takes the stream, the seq and the blob's checksum from `row`.
  void add(PackRow row, ByteSpan blob);
  void finish();

 private:
  Edit& edit_;
  uint32_t column_;
  CellSink sink_;
  std::vector<PackRow> rows_;
  Bytes blobs_;
};

}  // namespace replaydb
