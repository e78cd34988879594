#include "updates/update_reader.h"

#include "codec/frame_ref.h"

namespace replaydb {

void UpdateReader::use(const Snapshot* snapshot) {
  snapshot_ = snapshot;
  line_.size = 0;
  if (blob_bytes_.capacity() > kMiB) blob_bytes_ = Bytes();
}

std::optional<Piece> UpdateReader::line_of(const ColumnSpec& column, uint64_t seq) const {
  const OverlayRun* run = snapshot_->changes().overlays->of(column.index);
  const Segment* overlay = run != nullptr ? run->overlay_of(seq) : nullptr;
  if (overlay == nullptr || run->shape.line_of(seq) >= overlay->rows) return {};
  return Piece{*overlay, Section::rows, size_t{run->shape.line_of(seq)} * overlay->row_bytes,
               overlay->row_bytes};
}

void UpdateReader::want(const ColumnSpec& column, uint64_t seq) {
  if (const Journal& journal = snapshot_->changes().journal; journal.columns.may_have(column.index))
    journal.table->prefetch(column.index, seq);
  const auto line = line_of(column, seq);
  if (line && !fetcher_.want(*line) && line->cached() != nullptr) prefetch({line->cached(), line->size});
}

const std::byte* UpdateReader::committed_cell(const ColumnSpec& column, uint64_t seq) {
  if (const std::byte* cell = snapshot_->changes().journal.find(column.index, seq)) return cell;
  const auto piece = line_of(column, seq);
  if (!piece) return nullptr;
  const std::byte* line = fetcher_.get(*piece, line_);
  if (!is_sealed(piece->segment, piece->offset, {line, piece->size}))
    fail_segment(piece->segment, "an update is damaged");
  return snapshot_->changes().overlays->of(column.index)->shape.cell_in(line, seq);
}

StoredValue UpdateReader::find(const ColumnSpec& column, uint64_t seq, uint64_t id) {
  for (const auto& [write_buffer, fill] : snapshot_->write_buffers() | std::views::reverse) {
    const auto cell = fill.updated.may_have(column.index)
                          ? write_buffer->cells().find(column.index, id, fill.cells)
                          : std::nullopt;
    if (cell) return column.framed() ? open_blob(column, *cell) : StoredValue{cell->data()};
  }
  const std::byte* cell = committed_cell(column, seq);
  return cell != nullptr && column.framed() ? open_blob(column, read_blob(load<BlobCell>(cell)))
                                            : StoredValue{cell};
}

ByteSpan UpdateReader::read_blob(const BlobCell& cell) {
  if (cell.size > 2 * kMaxUpdateBytes) fail<CorruptError>("an update is damaged");
  blob_bytes_.resize(cell.size);
  PackPlace& place = packs_[cell.pack % packs_.size()];
  const auto read = [&] {
    snapshot_->file().read(place.file_offset + cell.offset, blob_bytes_);
    return blob_checksum(blob_bytes_) == cell.checksum;
  };
  // A writer may delete the pack between any two reads, so only its place after a failure proves damage.
  for (bool failed_there = false;; failed_there = true) {
    if (place.serial == cell.pack && unless_damaged(read) == true) return blob_bytes_;
    const auto [transaction, pack] = snapshot_->data().read_lmdb([&](const LmdbReader& reader) {
      return std::pair(reader.transaction(), reader.locate({Kind::pack, cell.pack, 1}));
    });
    if (!pack && transaction != snapshot_->committed().transaction) throw StaleSnapshot{};
    if (!pack || (failed_there && pack->offset == place.file_offset))
      fail<CorruptError>("pack {}: an update is {}", cell.pack, pack ? "damaged" : "missing");
    place = {cell.pack, pack->offset};
  }
}

StoredValue UpdateReader::open_blob(const ColumnSpec& column, ByteSpan blob) {
  const size_t refs_bytes = column.planes * sizeof(FrameRef);
  if (blob.size() < refs_bytes) fail<CorruptError>("an update is damaged");
  const uint64_t address = FrameRef::at(blob.data(), 0).address;
  blob_.heap_bytes = blob.size() - refs_bytes;
  blob_.heap = {{address, address + blob_.heap_bytes, address, 0}};
  blob_.in_ram = {nullptr, blob.data() + refs_bytes};
  return {blob.data(), &blob_};
}

}  // namespace replaydb
