#pragma once

#include "lmdb/edit.h"
#include "updates/changes.h"

// Writes cells as overlays and blobs as packs, into the live version of an Edit. Only the thread that owns
// the Edit may use these classes, under the commit lock.
namespace replaydb {

// An editable copy of one overlay's lines.
class OverlayImage {
 public:
  // Starts the overlay that covers `seq`, from the lines of `old` in `file` if given. Damaged lines stay
  // damaged.
  OverlayImage(const ColumnSpec& column, uint64_t seq, const Overlay* old = nullptr,
               const File* file = nullptr);

  [[nodiscard]] bool covers(uint64_t seq) const { return shape_.first_seq(seq) == first_seq_; }
  void set(uint64_t seq, const std::byte* cell);
  void put(Edit& edit);  // writes the overlay, and releases the old one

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

  // Only the stream, the seq and the blob's checksum need be set in `row`.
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
