#include "updates/update_reader.h"

#include "codec/frame_ref.h"

namespace replaydb {

void UpdateReader::use(const ReadView* view) {
  view_ = view;
  line_.size = 0;
  if (blob_bytes_.capacity() > kMiB) blob_bytes_ = Bytes();
}

std::optional<Piece> UpdateReader::line_of(const Leaf& leaf, uint64_t seq) const {
  const SheetRun* run = view_->changes().sheets->of(leaf.index);
  const Segment* sheet = run != nullptr ? run->sheet_of(seq) : nullptr;
  if (sheet == nullptr || run->shape.line_of(seq) >= sheet->rows) return {};
  return Piece{*sheet, Section::rows, size_t{run->shape.line_of(seq)} * sheet->row_bytes, sheet->row_bytes};
}

void UpdateReader::want(const Leaf& leaf, uint64_t seq) {
  if (const Journal& journal = view_->changes().journal; journal.leaves.may_have(leaf.index))
    journal.table->prefetch(leaf.index, seq);
  const auto line = line_of(leaf, seq);
  if (line && !fetcher_.want(*line) && line->cached() != nullptr) prefetch({line->cached(), line->size});
}

const std::byte* UpdateReader::committed_cell(const Leaf& leaf, uint64_t seq) {
  if (const std::byte* cell = view_->changes().journal.find(leaf.index, seq)) return cell;
  const auto piece = line_of(leaf, seq);
  if (!piece) return nullptr;
  const std::byte* line = fetcher_.get(*piece, line_);
  if (!is_sealed(piece->segment, piece->offset, {line, piece->size}))
    fail_segment(piece->segment, "an update is damaged");
  return view_->changes().sheets->of(leaf.index)->shape.cell_in(line, seq);
}

StoredValue UpdateReader::find(const Leaf& leaf, uint64_t seq, uint64_t id) {
  for (const auto& [draft, fill] : view_->drafts() | std::views::reverse) {
    const auto cell =
        fill.updated.may_have(leaf.index) ? draft->cells().find(leaf.index, id, fill.cells) : std::nullopt;
    if (cell) return leaf.framed() ? open_blob(leaf, *cell) : StoredValue{cell->data()};
  }
  const std::byte* cell = committed_cell(leaf, seq);
  return cell != nullptr && leaf.framed() ? open_blob(leaf, read_blob(load<BlobCell>(cell)))
                                          : StoredValue{cell};
}

ByteSpan UpdateReader::read_blob(const BlobCell& cell) {
  if (cell.size > 2 * kMaxUpdateBytes) fail<CorruptError>("an update is damaged");
  blob_bytes_.resize(cell.size);
  PackPlace& place = packs_[cell.pack % packs_.size()];
  const auto read = [&] {
    view_->file().read(place.file_offset + cell.offset, blob_bytes_);
    return blob_checksum(blob_bytes_) == cell.checksum;
  };
  // A writer may delete the pack between any two reads, so only its place after a failure proves damage.
  for (bool failed_there = false;; failed_there = true) {
    if (place.serial == cell.pack && unless_damaged(read) == true) return blob_bytes_;
    const auto [transaction, pack] = view_->data().read_lmdb([&](const LmdbReader& reader) {
      return std::pair(reader.transaction(), reader.locate({Kind::pack, cell.pack, 1}));
    });
    if (!pack && transaction != view_->committed().transaction) throw StaleView{};
    if (!pack || (failed_there && pack->offset == place.file_offset))
      fail<CorruptError>("pack {}: an update is {}", cell.pack, pack ? "damaged" : "missing");
    place = {cell.pack, pack->offset};
  }
}

StoredValue UpdateReader::open_blob(const Leaf& leaf, ByteSpan blob) {
  const size_t refs_bytes = leaf.planes * sizeof(FrameRef);
  if (blob.size() < refs_bytes) fail<CorruptError>("an update is damaged");
  const uint64_t address = FrameRef::at(blob.data(), 0).address;
  blob_.heap_bytes = blob.size() - refs_bytes;
  blob_.heap = {{address, address + blob_.heap_bytes, address, 0}};
  blob_.in_ram = {nullptr, blob.data() + refs_bytes};
  return {blob.data(), &blob_};
}

}  // namespace replaydb
