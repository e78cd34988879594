#include "updates/update_reader.h"

#include "format/frame_ref.h"

namespace replaydb {

std::optional<StoredPack> read_pack(const CommittedChanges& changes, uint64_t serial) {
  if (!changes.held[Kind::pack].serials.contains(serial)) return {};
  return changes.data->read_lmdb([&](const LmdbReader& reader) {
    std::optional<StoredPack> pack;
    const auto take = [&](const SegmentEntry& entry, const LmdbValue& bytes) {
      pack = {PackEntry::from(entry), bytes.offset};
      return true;
    };
    reader.scan_segments(SerialSet::only(serial), take, Kind::pack);
    if (!pack) return pack;
    const Bytes listed = reader.file().read(pack->file_offset, pack->entry.rows_bytes());
    for (size_t at = 0; at < listed.size(); at += sizeof(PackRow)) {
      const auto row = load<PackRow>(&listed[at]);
      if (has_valid_checksum(pack->entry, at, bytes_of(row))) pack->rows.push_back(row);
    }
    return pack;
  });
}

void UpdateReader::use(const CommittedChanges* changes) {
  changes_ = changes;
  line_.size = 0;
  if (blob_bytes_.capacity() > kMiB) blob_bytes_ = Bytes();
}

std::optional<Piece> UpdateReader::line_of(const ColumnSpec& column, uint64_t seq) const {
  const OverlayRun* run = changes_->overlays->of(column.index);
  const Overlay* overlay = run != nullptr ? run->overlay_of(seq) : nullptr;
  if (overlay == nullptr || run->shape.line_of(seq) >= overlay->lines) return {};
  return Piece{*overlay, Section::rows, size_t{run->shape.line_of(seq)} * overlay->line_bytes,
               overlay->line_bytes};
}

void UpdateReader::want(const ColumnSpec& column, uint64_t seq) {
  if (const Journal& journal = changes_->journal; journal.columns.may_have(column.index))
    journal.table->prefetch(column.index, seq);
  const auto line = line_of(column, seq);
  if (line && !fetcher_.want(*line) && line->peek() != nullptr) prefetch({line->peek(), line->size});
}

const std::byte* UpdateReader::find_cell(const ColumnSpec& column, uint64_t seq) {
  if (const std::byte* cell = changes_->journal.find(column.index, seq)) return cell;
  const auto piece = line_of(column, seq);
  if (!piece) return nullptr;
  const std::byte* line = fetcher_.get(*piece, line_);
  const OverlayRun& run = *changes_->overlays->of(column.index);
  if (!has_valid_checksum(*run.overlay_of(seq), piece->offset, {line, piece->size}))
    fail_check(piece->value, "an update is damaged");
  return run.shape.cell_in(line, seq);
}

// A damaged cell must not stop all later commits. Ignoring it only leaves a pack on disk until a repair.
std::optional<BlobCell> UpdateReader::find_blob_cell(const ColumnSpec& column, uint64_t seq) {
  if (!column.has_packs()) return {};
  const std::byte* cell = unless_damaged([&] { return find_cell(column, seq); }).value_or(nullptr);
  return cell != nullptr ? std::optional(load<BlobCell>(cell)) : std::nullopt;
}

StoredValue UpdateReader::find(const ColumnSpec& column, uint64_t seq) {
  const std::byte* cell = find_cell(column, seq);
  if (cell == nullptr) return {};
  return open(column,
              column.has_packs() ? read_blob(load<BlobCell>(cell)) : ByteSpan(cell, cell_bytes(column)));
}

ByteSpan UpdateReader::read_blob(const BlobCell& cell) {
  if (cell.size > 2 * kMaxUpdateBytes) fail<CorruptError>("an update is damaged");
  blob_bytes_.resize(cell.size);
  PackPlace& place = packs_[cell.pack % packs_.size()];
  const auto read = [&] {
    changes_->data->file.read(place.file_offset + cell.offset, blob_bytes_);
    return blob_checksum(blob_bytes_) == cell.checksum;
  };
  // A writer may delete the pack between any two reads, so a failed read proves damage only if LMDB still has
  // the pack at the same offset afterwards.
  for (bool failed_there = false;; failed_there = true) {
    if (place.serial == cell.pack && unless_damaged(read) == true) return blob_bytes_;
    const auto [transaction, pack] = changes_->data->read_lmdb([&](const LmdbReader& reader) {
      return std::pair(reader.transaction(), reader.locate({Kind::pack, cell.pack, 1}));
    });
    if (!pack && transaction != changes_->transaction) throw StaleSnapshot{};
    if (!pack || (failed_there && pack->offset == place.file_offset))
      fail<CorruptError>("pack {}: an update is {}", cell.pack, pack ? "damaged" : "missing");
    place = {cell.pack, pack->offset};
  }
}

StoredValue UpdateReader::open(const ColumnSpec& column, ByteSpan value) {
  if (!column.framed()) return {value.data()};
  const size_t refs_bytes = column.planes * sizeof(FrameRef);
  if (value.size() < refs_bytes) fail<CorruptError>("an update is damaged");
  blob_ = {FrameRef::at(value.data(), 0).address, value.subspan(refs_bytes)};
  return {value.data(), &blob_};
}

}  // namespace replaydb
