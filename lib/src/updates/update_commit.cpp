#include "updates/update_commit.h"

#include <map>
#include <set>

#include "updates/cell_writers.h"

namespace replaydb {
namespace {

// Nothing if the Edit does not hold it.
std::optional<StoredPack> release_pack(Edit& edit, const Snapshot& snapshot, uint64_t serial) {
  if (!edit.root.live.changes[Kind::pack].serials.contains(serial)) return {};
  std::optional<StoredPack> pack = read_pack(snapshot, serial);
  if (pack) edit.release({Kind::pack, serial}, pack->entry.disk_bytes());
  return pack;
}

// The new blobs of one column, and those that share a pack with one that they replace. All are packed anew,
// so that no pack ever holds a blob that was replaced.
class Repacker {
 public:
  Repacker(Edit& edit, Rows& rows, const ColumnSpec& column) : edit_(edit), rows_(rows), column_(column) {}

  void add(const RowRef& place, ByteSpan blob) {
    const auto stream = unless_damaged([&] { return static_cast<uint32_t>(rows_.header(place).stream); });
    blobs_[place.seq()] = {
        {.stream = stream.value_or(0), .seq = place.seq(), .blob_checksum = blob_checksum(blob)}, blob};
  }

  // The Edit must have released the pack.
  void add_survivors(const StoredPack& pack) {
    for (const PackRow& row : pack.rows) {
      const bool gone = row.seq < edit_.root.live.begin_seq || rows_.snapshot().dropped().contains(row.seq);
      if (!gone) blobs_.try_emplace(row.seq, Blob{row, {}, pack.file_offset + row.offset});
    }
  }

  void write(JournalRecord::Column& journal_column) {
    std::set<uint64_t> replaced;
    for (const auto& [seq, blob] : blobs_) {
      const auto old = blob.file_offset == 0 ? committed_blob(rows_, column_, seq) : std::nullopt;
      if (old) replaced.insert(old->pack);
    }
    for (const uint64_t serial : replaced) {
      if (const auto pack = release_pack(edit_, rows_.snapshot(), serial)) add_survivors(*pack);
    }
    std::vector<Blob> all;
    all.reserve(blobs_.size());
    for (const auto& [seq, blob] : blobs_) all.push_back(blob);
    // The steps of a window are then replaced together again, and leave few survivors.
    std::ranges::sort(all, {}, [](const Blob& blob) { return std::pair(blob.row.stream, blob.row.seq); });
    PackWriter packs(edit_, column_.index, [&](uint64_t seq, const BlobCell& cell) {
      journal_column.seqs.push_back(seq);
      journal_column.cells.insert(journal_column.cells.end(), bytes_of(cell).begin(), bytes_of(cell).end());
    });
    Bytes survivor;
    for (const auto& [row, bytes, file_offset] : all) {
      if (file_offset != 0) {
        survivor.resize(row.size);
        rows_.snapshot().file().read(file_offset, survivor);
      }
      packs.add(row, file_offset != 0 ? survivor : bytes);
    }
    packs.finish();
  }

 private:
  struct Blob {
    PackRow row;
    ByteSpan bytes{};
    uint64_t file_offset = 0;  // of a survivor, which keeps its checksum
  };

  Edit& edit_;
  Rows& rows_;
  const ColumnSpec& column_;
  std::map<uint64_t, Blob> blobs_;  // by seq
};

using JournalColumns = std::map<size_t, JournalRecord::Column>;  // by column

void write_journal(Edit& edit, JournalColumns journal_columns, std::map<size_t, Repacker>& repackers) {
  for (auto& [column, repacker] : repackers) repacker.write(journal_columns[column]);
  std::erase_if(journal_columns,
                [](const auto& journal_column) { return journal_column.second.seqs.empty(); });
  if (journal_columns.empty()) return;
  JournalRecord record{edit.new_serial(), {}};
  for (auto& [column, journal_column] : journal_columns)
    record.columns.emplace_back(std::move(journal_column)).column = column;
  const Bytes bytes = encode_record(record);
  edit.put({Kind::journal, record.serial}, bytes);
  edit.hold({Kind::journal, record.serial}, log_cost(bytes.size()));
}

}  // namespace

std::optional<StoredPack> read_pack(const Snapshot& snapshot, uint64_t serial) {
  if (!snapshot.version().changes[Kind::pack].serials.contains(serial)) return {};
  return snapshot.data().read_lmdb([&](const LmdbReader& reader) {
    std::optional<StoredPack> pack;
    const auto take = [&](SegmentEntry entry, const Stored& bytes) {
      pack = {std::move(entry), bytes.offset};
      return true;
    };
    reader.scan_segments(SerialSet::only(serial), take, Kind::pack);
    if (!pack || pack->entry.row_bytes != sizeof(PackRow)) return pack;
    const Bytes listed = reader.file().read(pack->file_offset, pack->entry.directory_offset(0));
    for (size_t at = 0; at < listed.size(); at += sizeof(PackRow)) {
      const auto row = load<PackRow>(&listed[at]);
      if (is_sealed(pack->entry, at, bytes_of(row))) pack->rows.push_back(row);
    }
    return pack;
  });
}

// Damage must not stop all later commits. It only leaves a pack on disk until a repair.
std::optional<BlobCell> committed_blob(Rows& rows, const ColumnSpec& column, uint64_t seq) {
  if (!column.framed()) return {};
  const std::byte* cell =
      unless_damaged([&] { return rows.updates().committed_cell(column, seq); }).value_or(nullptr);
  return cell != nullptr ? std::optional(load<BlobCell>(cell)) : std::nullopt;
}

void write_updates(Edit& edit, Rows& rows, std::span<const BufferExtent> write_buffers) {
  const Snapshot& snapshot = rows.snapshot();
  JournalColumns journal_columns;
  std::map<size_t, Repacker> repackers;
  for (const auto& [write_buffer, fill] : write_buffers) {
    for (size_t index = 0; index < fill.cells; ++index) {
      const auto [column, id, bytes] = write_buffer->cells()[index];
      const RowRef place = rows.find(id);
      if (!place || place.seq() < edit.root.live.begin_seq || snapshot.dropped().contains(place.seq()))
        continue;
      JournalRecord::Column& journal_column = journal_columns[column];
      if (const ColumnSpec& described = snapshot.schema()->columns.at(column); described.framed()) {
        repackers.try_emplace(column, edit, rows, described).first->second.add(place, bytes);
        continue;
      }
      journal_column.seqs.push_back(place.seq());
      journal_column.cells.insert(journal_column.cells.end(), bytes.begin(), bytes.end());
    }
  }
  write_journal(edit, std::move(journal_columns), repackers);
}

size_t rewrite_packs(Edit& edit, Rows& rows, std::span<const uint64_t> serials) {
  // Their survivors are sorted together, so that later evictions reach few packs.
  constexpr size_t kPacksPerCommit = 256;
  const Snapshot& snapshot = rows.snapshot();
  if (is_journal_full(snapshot.version())) {
    fold_journal(edit, snapshot);
    return 0;
  }
  serials = serials.first(std::min(serials.size(), kPacksPerCommit));
  std::map<size_t, Repacker> repackers;
  for (const uint64_t serial : serials) {
    const auto pack = release_pack(edit, snapshot, serial);
    if (!pack) continue;
    const ColumnSpec& column = snapshot.schema()->columns.at(pack->entry.uses.at(0).column);
    repackers.try_emplace(column.index, edit, rows, column).first->second.add_survivors(*pack);
  }
  write_journal(edit, {}, repackers);
  return serials.size();
}

void fold_journal(Edit& edit, const Snapshot& snapshot) {
  constexpr size_t kOverlaysPerCommit = 12;
  const Journal& journal = snapshot.changes().journal;
  std::map<std::pair<size_t, uint64_t>, OverlayImage> images;
  bool all = true;
  for (size_t index = 0; index < journal.cells; ++index) {
    const auto [column, seq, cell] = (*journal.table)[index];
    const OverlayRun* run = snapshot.changes().overlays->of(column);
    const Segment* old = run != nullptr ? run->overlay_of(seq) : nullptr;
    // A full journal takes no more, so a later overlay has all of it.
    if (seq < snapshot.version().begin_seq || (old != nullptr && old->serial > journal.last_serial)) continue;
    // A dropped step's cell may be the one that frees a pack.
    if (!snapshot.schema()->columns[column].framed() && snapshot.dropped().contains(seq)) continue;
    const std::pair key(column, (run != nullptr ? run->shape : OverlayShape(cell.size())).first_seq(seq));
    auto image = images.find(key);
    if (image == images.end() && images.size() == kOverlaysPerCommit) {
      all = false;
      continue;
    }
    if (image == images.end())
      image = images.try_emplace(key, snapshot.schema()->columns[column], seq, old, &snapshot.file()).first;
    image->second.set(seq, cell.data());
  }
  while (!images.empty()) images.extract(images.begin()).mapped().put(edit);
  if (all) edit.root.live.changes[Kind::journal] = {};
}

void release_evicted(Edit& edit, Rows& rows) {
  const Snapshot& snapshot = rows.snapshot();
  const uint64_t begin_seq = edit.root.live.begin_seq;
  if (snapshot.version().changes.bytes() == 0 || begin_seq == snapshot.version().begin_seq) return;
  for (const ColumnSpec& column : snapshot.schema()->columns) {
    if (!column.framed() || !snapshot.is_updated(column)) continue;
    for (uint64_t seq = snapshot.version().begin_seq; seq < begin_seq; ++seq) {
      if (const auto cell = committed_blob(rows, column, seq); cell && cell->is_newest != 0)
        release_pack(edit, snapshot, cell->pack);
    }
  }
  const Overlays& overlays = *snapshot.changes().overlays;
  for (const SegmentRef& overlay : overlays.by_serial) {
    if (overlays.of(overlay->uses[0].column)->shape.end_seq(overlay->first_seq) <= begin_seq)
      edit.release({Kind::overlay, overlay->serial}, overlay->disk_bytes());
  }
  for (const auto& [serial, first_seq, bytes] : snapshot.changes().drops->records) {
    if (first_seq + StepSet::kChunkSteps <= begin_seq) edit.release({Kind::drops, serial}, bytes);
  }
}

}  // namespace replaydb
