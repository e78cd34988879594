#include "maintenance/late_columns.h"

namespace replaydb {

void LateColumns::set(const ColumnSpec& column, uint64_t seq, const std::byte* cell) {
  std::optional<OverlayImage>& overlay = columns_[column.index - schema_.row_columns].overlay;
  if (overlay && !overlay->covers(seq)) {
    overlay->put(edit_);
    overlay.reset();
    edit_.spill();
  }
  if (!overlay) overlay.emplace(column, seq);
  overlay->set(seq, cell);
}

void LateColumns::add(uint64_t seq, uint32_t stream, std::span<const ColumnBytes> step) {
  for (const ColumnSpec& column : schema_.late_columns()) {
    const ColumnBytes& value = step[column.index];
    if (!value.present) continue;
    if (!column.has_packs()) {
      set(column, seq, blobs_.encode_cell(column, value).data());
      continue;
    }
    std::optional<PackWriter>& packs = columns_[column.index - schema_.row_columns].packs;
    if (!packs)
      packs.emplace(edit_, column.index, [this, &column](uint64_t step_seq, const BlobCell& cell) {
        set(column, step_seq, bytes_of(cell).data());
      });
    const ByteSpan blob = blobs_.encode(column, value);
    packs->add({.stream = stream, .seq = seq, .blob_checksum = blob_checksum(blob)}, blob);
  }
}

void LateColumns::finish() {
  for (ColumnWriters& column : columns_) {
    if (column.packs) column.packs->finish();
    if (column.overlay) column.overlay->put(edit_);
    edit_.spill();
  }
}

}  // namespace replaydb
