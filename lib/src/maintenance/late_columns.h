#pragma once

#include "codec/blob.h"
#include "updates/cell_writers.h"

namespace replaydb {

// Writes the values of a schema's late columns straight to overlays and packs, for steps that come in the
// order of their seqs. For the thread that has the Edit.
class LateColumns {
 public:
  LateColumns(Edit& edit, const Schema& schema)
      : edit_(edit), schema_(schema), columns_(schema.late_columns().size()) {}

  void add(uint64_t seq, uint32_t stream, std::span<const ColumnBytes> step, const StoredJpeg& stored_jpeg);
  void finish();

 private:
  struct Open {
    std::optional<OverlayImage> overlay;
    std::optional<PackWriter> packs;
  };

  void set(const ColumnSpec& column, uint64_t seq, const std::byte* cell);

  Edit& edit_;
  const Schema& schema_;
  std::vector<Open> columns_;
  BlobEncoder blobs_;
};

}  // namespace replaydb
