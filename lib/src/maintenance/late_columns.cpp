#include "maintenance/late_columns.h"

namespace replaydb {

void LateColumns::set(const Leaf& leaf, uint64_t seq, const std::byte* cell) {
  std::optional<SheetImage>& sheet = columns_[leaf.index - schema_.row_leaves].sheet;
  if (sheet && !sheet->covers(seq)) {
    sheet->put(edit_);
    sheet.reset();
    edit_.spill();
  }
  if (!sheet) sheet.emplace(leaf, seq);
  sheet->set(seq, cell);
}

void LateColumns::add(uint64_t seq, uint32_t stream, std::span<const LeafBytes> step,
                      const StoredJpeg& stored_jpeg) {
  for (const Leaf& leaf : schema_.late_leaves()) {
    const LeafBytes& value = step[leaf.index];
    if (!value.present) continue;
    if (!leaf.framed()) {
      set(leaf, seq, value.bytes.data());
      continue;
    }
    std::optional<PackWriter>& packs = columns_[leaf.index - schema_.row_leaves].packs;
    if (!packs)
      packs.emplace(edit_, leaf.index, [this, &leaf](uint64_t step_seq, const BlobCell& cell) {
        set(leaf, step_seq, bytes_of(cell).data());
      });
    // The encoder has a leaf of its own.
    const StoredJpeg of_leaf = [&](const Leaf&, size_t plane, const auto& take) {
      return stored_jpeg(leaf, plane, take);
    };
    const ByteSpan blob = blobs_.encode(leaf, value, of_leaf);
    packs->add({.stream = stream, .seq = seq, .blob_checksum = blob_checksum(blob)}, blob);
  }
}

void LateColumns::finish() {
  for (Open& column : columns_) {
    if (column.packs) column.packs->finish();
    if (column.sheet) column.sheet->put(edit_);
    edit_.spill();
  }
}

}  // namespace replaydb
