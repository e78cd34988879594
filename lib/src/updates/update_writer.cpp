#include "updates/update_writer.h"

#include <set>

#include "updates/cell_writers.h"

namespace replaydb {
namespace {

// Returns nothing if the Edit does not hold that pack, or has released it already.
std::optional<StoredPack> release_pack(Edit& edit, const CommittedChanges& committed, uint64_t serial) {
  if (!edit.root.live.changes[Kind::pack].serials.contains(serial)) return {};
  std::optional<StoredPack> pack = read_pack(committed, serial);
  if (pack) edit.release({Kind::pack, serial}, pack->entry.disk_bytes());
  return pack;
}

}  // namespace

void UpdateWriter::add_cell(const ColumnSpec& column, uint64_t seq, ByteSpan value) {
  JournalRecord::Column& cells = cells_[column.index];
  cells.seqs.push_back(seq);
  cells.cells.insert(cells.cells.end(), value.begin(), value.end());
}

void UpdateWriter::add_blob(const ColumnSpec& column, uint64_t seq, uint32_t stream, ByteSpan blob) {
  blobs_[column.index][seq] = {{.stream = stream, .seq = seq, .blob_checksum = blob_checksum(blob)}, blob};
}

void UpdateWriter::repack(uint64_t pack) {
  const auto old = release_pack(edit_, committed_.changes(), pack);
  if (!old) return;
  for (const PackRow& row : old->rows) {
    const bool is_gone =
        row.seq < edit_.root.live.begin_seq || committed_.changes().drops->steps.contains(row.seq);
    if (!is_gone)
      blobs_[old->entry.column].try_emplace(row.seq, Blob{row, {}, old->file_offset + row.offset});
  }
}

void UpdateWriter::write_packs(const ColumnSpec& column, std::map<uint64_t, Blob>& blobs) {
  std::set<uint64_t> replaced;
  for (const auto& [seq, blob] : blobs) {
    const auto old = blob.file_offset == 0 ? committed_.find_blob_cell(column, seq) : std::nullopt;
    if (old) replaced.insert(old->pack);
  }
  for (const uint64_t pack : replaced) repack(pack);
  std::vector<Blob> all;
  all.reserve(blobs.size());
  for (const auto& [seq, blob] : blobs) all.push_back(blob);
  // Sorted by stream, the steps of a window share a pack, so updating the same window again carries few blobs
  // over.
  std::ranges::sort(all, {}, [](const Blob& blob) { return std::pair(blob.row.stream, blob.row.seq); });
  PackWriter packs(edit_, column.index,
                   [&](uint64_t seq, const BlobCell& cell) { add_cell(column, seq, bytes_of(cell)); });
  Bytes carried;
  for (const auto& [row, bytes, file_offset] : all) {
    if (file_offset != 0) {
      carried.resize(row.size);
      committed_.changes().data->file.read(file_offset, carried);
    }
    packs.add(row, file_offset != 0 ? carried : bytes);
  }
  packs.finish();
}

void UpdateWriter::finish() {
  for (auto& [column, blobs] : blobs_) write_packs(committed_.changes().schema->columns.at(column), blobs);
  if (cells_.empty()) return;
  JournalRecord record{edit_.new_serial(), {}};
  for (auto& [column, cells] : cells_) record.columns.emplace_back(std::move(cells)).column = column;
  const Bytes bytes = encode_record(record);
  edit_.put({Kind::journal, record.serial}, bytes);
  edit_.hold({Kind::journal, record.serial}, log_cost(bytes.size()));
}

size_t rewrite_packs(Edit& edit, UpdateReader& committed, std::span<const uint64_t> serials) {
  // The blobs of all these packs are sorted together, so that later evictions reach few packs.
  constexpr size_t kPacksPerCommit = 256;
  if (is_journal_full(committed.changes().held)) {
    fold_journal(edit, committed.changes());
    return 0;
  }
  serials = serials.first(std::min(serials.size(), kPacksPerCommit));
  UpdateWriter writer(edit, committed);
  for (const uint64_t serial : serials) writer.repack(serial);
  writer.finish();
  return serials.size();
}

void fold_journal(Edit& edit, const CommittedChanges& committed) {
  constexpr size_t kOverlaysPerCommit = 12;
  const Journal& journal = committed.journal;
  std::map<std::pair<size_t, uint64_t>, OverlayImage> images;
  bool all = true;
  for (size_t index = 0; index < journal.cells; ++index) {
    const auto [column, seq, cell] = (*journal.table)[index];
    const OverlayRun* run = committed.overlays->of(column);
    const Overlay* old = run != nullptr ? run->overlay_of(seq) : nullptr;
    // A full journal takes no more cells, so an overlay that is newer than the journal has its cells already.
    if (seq < committed.begin_seq || (old != nullptr && old->serial > journal.last_serial)) continue;
    // A dropped step's cell may be the one that frees a pack.
    if (!committed.schema->columns[column].has_packs() && committed.drops->steps.contains(seq)) continue;
    const std::pair key(column, (run != nullptr ? run->shape : OverlayShape(cell.size())).first_seq(seq));
    auto image = images.find(key);
    if (image == images.end() && images.size() == kOverlaysPerCommit) {
      all = false;
      continue;
    }
    if (image == images.end())
      image =
          images.try_emplace(key, committed.schema->columns[column], seq, old, &committed.data->file).first;
    image->second.set(seq, cell.data());
  }
  while (!images.empty()) images.extract(images.begin()).mapped().put(edit);
  if (all) edit.root.live.changes[Kind::journal] = {};
}

void write_drops(Edit& edit, const CommittedChanges& committed, const Drops& drops) {
  const std::vector<Drops::Record>& stored = committed.drops->records;
  drops.steps.each_changed_chunk(committed.drops->steps, [&](uint64_t first_seq, uint64_t end_seq) {
    if (end_seq <= edit.root.live.begin_seq) return;
    const DropRecord record{edit.new_serial(), first_seq, drops.steps.bounds(first_seq),
                            drops.starts.bounds(first_seq), drops.open_ends.bounds(first_seq)};
    const Bytes bytes = encode_record(record);
    edit.put({Kind::drops, record.serial}, bytes);
    edit.hold({Kind::drops, record.serial}, bytes.size());
    const auto old = std::ranges::find(stored, first_seq, &Drops::Record::first_seq);
    if (old != stored.end()) edit.release({Kind::drops, old->serial}, old->bytes);
    edit.spill();
  });
}

void release_evicted(Edit& edit, UpdateReader& committed) {
  const CommittedChanges& changes = committed.changes();
  const uint64_t begin_seq = edit.root.live.begin_seq;
  if (changes.held.bytes() == 0 || begin_seq == changes.begin_seq) return;
  for (const ColumnSpec& column : changes.schema->columns) {
    if (!column.has_packs() || !changes.may_have_cells(column)) continue;
    for (uint64_t seq = changes.begin_seq; seq < begin_seq; ++seq) {
      if (const auto cell = committed.find_blob_cell(column, seq); cell && cell->is_newest != 0)
        release_pack(edit, changes, cell->pack);
    }
  }
  for (const OverlayRef& overlay : changes.overlays->by_serial) {
    if (changes.overlays->shape_of(*overlay).end_seq(overlay->first_seq) <= begin_seq)
      edit.release({Kind::overlay, overlay->serial}, overlay->disk_bytes());
  }
  for (const auto& [serial, first_seq, bytes] : changes.drops->records) {
    if (first_seq + StepSet::kChunkSteps <= begin_seq) edit.release({Kind::drops, serial}, bytes);
  }
}

}  // namespace replaydb
