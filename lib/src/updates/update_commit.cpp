#include "updates/update_commit.h"

#include <map>
#include <set>

#include "updates/cell_writers.h"

namespace replaydb {
namespace {

// Nothing if the Edit does not hold it.
std::optional<StoredPack> release_pack(Edit& edit, const ReadView& view, uint64_t serial) {
  if (!edit.root.live.changes[Kind::pack].serials.contains(serial)) return {};
  std::optional<StoredPack> pack = read_pack(view, serial);
  if (pack) edit.release({Kind::pack, serial}, pack->entry.disk_bytes());
  return pack;
}

// The new blobs of one leaf, and those that share a pack with one that they replace. All are packed anew, so
// that no pack ever holds a blob that was replaced.
class Repacker {
 public:
  Repacker(Edit& edit, Rows& rows, const Leaf& leaf) : edit_(edit), rows_(rows), leaf_(leaf) {}

  void add(const RowRef& place, ByteSpan blob) {
    const auto stream = unless_damaged([&] { return static_cast<uint32_t>(rows_.header(place).stream); });
    blobs_[place.seq()] = {
        {.stream = stream.value_or(0), .seq = place.seq(), .blob_checksum = blob_checksum(blob)}, blob};
  }

  // The Edit must have released the pack.
  void add_survivors(const StoredPack& pack) {
    for (const PackRow& row : pack.rows) {
      const bool gone = row.seq < edit_.root.live.begin_seq || rows_.view().dropped().contains(row.seq);
      if (!gone) blobs_.try_emplace(row.seq, Blob{row, {}, pack.file_offset + row.offset});
    }
  }

  void write(JournalRecord::Column& column) {
    std::set<uint64_t> replaced;
    for (const auto& [seq, blob] : blobs_) {
      const auto old = blob.file_offset == 0 ? committed_blob(rows_, leaf_, seq) : std::nullopt;
      if (old) replaced.insert(old->pack);
    }
    for (const uint64_t serial : replaced) {
      if (const auto pack = release_pack(edit_, rows_.view(), serial)) add_survivors(*pack);
    }
    std::vector<Blob> all;
    all.reserve(blobs_.size());
    for (const auto& [seq, blob] : blobs_) all.push_back(blob);
    // The steps of a window are then replaced together again, and leave few survivors.
    std::ranges::sort(all, {}, [](const Blob& blob) { return std::pair(blob.row.stream, blob.row.seq); });
    PackWriter packs(edit_, leaf_.index, [&](uint64_t seq, const BlobCell& cell) {
      column.seqs.push_back(seq);
      column.cells.insert(column.cells.end(), bytes_of(cell).begin(), bytes_of(cell).end());
    });
    Bytes survivor;
    for (const auto& [row, bytes, file_offset] : all) {
      if (file_offset != 0) {
        survivor.resize(row.size);
        rows_.view().file().read(file_offset, survivor);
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
  const Leaf& leaf_;
  std::map<uint64_t, Blob> blobs_;  // by seq
};

using Columns = std::map<size_t, JournalRecord::Column>;  // by leaf

void write_journal(Edit& edit, Columns columns, std::map<size_t, Repacker>& repackers) {
  for (auto& [leaf, repacker] : repackers) repacker.write(columns[leaf]);
  std::erase_if(columns, [](const auto& column) { return column.second.seqs.empty(); });
  if (columns.empty()) return;
  JournalRecord record{edit.new_serial(), {}};
  for (auto& [leaf, column] : columns) record.columns.emplace_back(std::move(column)).leaf = leaf;
  const Bytes bytes = encode_record(record);
  edit.put({Kind::journal, record.serial}, bytes);
  edit.hold({Kind::journal, record.serial}, log_cost(bytes.size()));
}

}  // namespace

std::optional<StoredPack> read_pack(const ReadView& view, uint64_t serial) {
  if (!view.version().changes[Kind::pack].serials.contains(serial)) return {};
  return view.data().read_lmdb([&](const LmdbReader& reader) {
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
std::optional<BlobCell> committed_blob(Rows& rows, const Leaf& leaf, uint64_t seq) {
  if (!leaf.framed()) return {};
  const std::byte* cell =
      unless_damaged([&] { return rows.updates().committed_cell(leaf, seq); }).value_or(nullptr);
  return cell != nullptr ? std::optional(load<BlobCell>(cell)) : std::nullopt;
}

void write_updates(Edit& edit, Rows& rows, std::span<const DraftExtent> drafts) {
  const ReadView& view = rows.view();
  Columns columns;
  std::map<size_t, Repacker> repackers;
  for (const auto& [draft, fill] : drafts) {
    for (size_t index = 0; index < fill.cells; ++index) {
      const auto [leaf, id, bytes] = draft->cells()[index];
      const RowRef place = rows.find(id);
      if (!place || place.seq() < edit.root.live.begin_seq || view.dropped().contains(place.seq())) continue;
      JournalRecord::Column& column = columns[leaf];
      if (const Leaf& described = view.schema()->leaves.at(leaf); described.framed()) {
        repackers.try_emplace(leaf, edit, rows, described).first->second.add(place, bytes);
        continue;
      }
      column.seqs.push_back(place.seq());
      column.cells.insert(column.cells.end(), bytes.begin(), bytes.end());
    }
  }
  write_journal(edit, std::move(columns), repackers);
}

size_t rewrite_packs(Edit& edit, Rows& rows, std::span<const uint64_t> serials) {
  // Their survivors are sorted together, so that later evictions reach few packs.
  constexpr size_t kPacksPerCommit = 256;
  const ReadView& view = rows.view();
  if (is_journal_full(view.version())) {
    fold_journal(edit, view);
    return 0;
  }
  serials = serials.first(std::min(serials.size(), kPacksPerCommit));
  std::map<size_t, Repacker> repackers;
  for (const uint64_t serial : serials) {
    const auto pack = release_pack(edit, view, serial);
    if (!pack) continue;
    const Leaf& leaf = view.schema()->leaves.at(pack->entry.uses.at(0).leaf);
    repackers.try_emplace(leaf.index, edit, rows, leaf).first->second.add_survivors(*pack);
  }
  write_journal(edit, {}, repackers);
  return serials.size();
}

void fold_journal(Edit& edit, const ReadView& view) {
  constexpr size_t kSheetsPerCommit = 12;
  const Journal& journal = view.changes().journal;
  std::map<std::pair<size_t, uint64_t>, SheetImage> images;
  bool all = true;
  for (size_t index = 0; index < journal.cells; ++index) {
    const auto [leaf, seq, cell] = (*journal.table)[index];
    const SheetRun* run = view.changes().sheets->of(leaf);
    const Segment* old = run != nullptr ? run->sheet_of(seq) : nullptr;
    // A full journal takes no more, so a later sheet has all of it.
    if (seq < view.version().begin_seq || (old != nullptr && old->serial > journal.last_serial)) continue;
    // A dropped step's cell may be the one that frees a pack.
    if (!view.schema()->leaves[leaf].framed() && view.dropped().contains(seq)) continue;
    const std::pair key(leaf, (run != nullptr ? run->shape : SheetShape(cell.size())).first_seq(seq));
    auto image = images.find(key);
    if (image == images.end() && images.size() == kSheetsPerCommit) {
      all = false;
      continue;
    }
    if (image == images.end())
      image = images.try_emplace(key, view.schema()->leaves[leaf], seq, old, &view.file()).first;
    image->second.set(seq, cell.data());
  }
  while (!images.empty()) images.extract(images.begin()).mapped().put(edit);
  if (all) edit.root.live.changes[Kind::journal] = {};
}

void release_evicted(Edit& edit, Rows& rows) {
  const ReadView& view = rows.view();
  const uint64_t begin_seq = edit.root.live.begin_seq;
  if (view.version().changes.bytes() == 0 || begin_seq == view.version().begin_seq) return;
  for (const Leaf& leaf : view.schema()->leaves) {
    if (!leaf.framed() || !view.is_updated(leaf)) continue;
    for (uint64_t seq = view.version().begin_seq; seq < begin_seq; ++seq) {
      if (const auto cell = committed_blob(rows, leaf, seq); cell && cell->is_newest != 0)
        release_pack(edit, view, cell->pack);
    }
  }
  const Sheets& sheets = *view.changes().sheets;
  for (const SegmentRef& sheet : sheets.by_serial) {
    if (sheets.of(sheet->uses[0].leaf)->shape.end_seq(sheet->first_seq) <= begin_seq)
      edit.release({Kind::sheet, sheet->serial}, sheet->disk_bytes());
  }
  for (const auto& [serial, first_seq, bytes] : view.changes().drops->records) {
    if (first_seq + StepSet::kChunkSteps <= begin_seq) edit.release({Kind::drops, serial}, bytes);
  }
}

}  // namespace replaydb
