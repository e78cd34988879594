#pragma once

#include "codec/blob.h"
#include "updates/cell_writers.h"

namespace replaydb {

// Writes the values of a schema's late columns straight to overlays and packs, for steps that come in the
// order of their seqs. It owns each column's unfinished overlay and pack. Only the thread that has the Edit
// may call it.
class LateColumns {
 public:
  LateColumns(Edit& edit, const Schema& schema)
      : edit_(edit), schema_(schema), columns_(schema.late_columns().size()) {}

  void add(uint64_t seq, uint32_t stream, std::span<const ColumnBytes> step);
  void finish();

 private:
  struct ColumnWriters {
    std::optional<OverlayImage> overlay;
    std::optional<PackWriter> packs;
  };

  void set(const ColumnSpec& column, uint64_t seq, const std::byte* cell);

  Edit& edit_;
  const Schema& schema_;
  std::vector<ColumnWriters> columns_;
  BlobEncoder blobs_;
};

}  // namespace replaydb
