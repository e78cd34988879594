#include "updates/change_loader.h"

namespace replaydb {
namespace {

constexpr const char* kChanges = "the record of updates and drops";

template <class Record>
Record read_change(const LmdbReader& reader, const LmdbValue& value) {
  auto record = decode_record<Record>(reader.read(value), kChanges);
  if (record.serial != value.key.serial) fail<CorruptError>("{} is misplaced", kChanges);
  return record;
}

void check_change(bool sound) {
  if (!sound) fail<CorruptError>("{} is damaged", kChanges);
}

uint64_t checksum_of_record(const LmdbReader& reader, uint64_t serial) {
  const auto value = reader.locate({Kind::journal, serial});
  if (!value || value->size < sizeof(uint64_t)) return 0;
  const Bytes last = value->has_own_pages ? reader.file().read(value->offset + value->size - 8, 8)
                                          : *reader.find(value->key);
  return load<uint64_t>(&last[last.size() - 8]);
}

void append_record(Journal& journal, const std::shared_ptr<const JournalRecord>& record,
                   const Schema& schema) {
  bool borrows = false;
  for (const auto& [column, seqs, cells] : record->columns) {
    check_change(column < schema.columns.size());
    const size_t size = cell_bytes(schema.columns[column]);
    check_change(cells.size() == seqs.size() * size &&
                 std::ranges::all_of(seqs, [](uint64_t seq) { return seq < kNoId; }));
    for (size_t i = 0; i < seqs.size(); ++i)
      journal.table->append({column, seqs[i], std::span(cells).subspan(i * size, size)});
    journal.columns.add(column);
    borrows |= size > CellTable::kInlineBytes;
  }
  if (borrows) journal.table->keep(record);
  journal.cells = journal.table->size();
  if (journal.first_serial == 0) journal.first_serial = record->serial;
  journal.last_serial = record->serial;
}

void place_overlay(Overlays& overlays, const OverlayRef& overlay, const Schema& schema,
                   const Version& version) {
  check_change(overlay->column < schema.columns.size());
  const ColumnSpec& column = schema.columns[overlay->column];
  overlays.by_column.resize(std::max(overlays.by_column.size(), column.index + 1));
  std::optional<OverlayRun>& run = overlays.by_column[column.index];
  const OverlayShape shape(cell_bytes(column));
  if (!run) run = {shape, version.begin_seq >> shape.overlay_bits};
  check_change(overlay->line_bytes == shape.line_bytes &&
               overlay->first_seq == shape.first_seq(overlay->first_seq) &&
               overlay->first_seq < version.end_seq);
  overlays.by_serial.push_back(overlay);
  overlays.columns.add(column.index);
  if (overlay->first_seq >> shape.overlay_bits < run->first_index) return;
  const uint64_t index = (overlay->first_seq >> shape.overlay_bits) - run->first_index;
  run->overlays.resize(std::max<size_t>(run->overlays.size(), index + 1));
  run->overlays[index] = overlay;
}

}  // namespace

bool ChangeLoader::is_unchanged(const Version& version, Kind kind) const {
  return earlier_ != nullptr && earlier_->held[kind].digest == version.changes[kind].digest;
}

// Returns the earlier journal if `version` continues it. A journal only grows until it is folded.
Journal ChangeLoader::journal_so_far(const Version& version) const {
  if (earlier_ == nullptr) return {};
  const Journal& journal = earlier_->journal;
  const SerialSet& serials = version.changes[Kind::journal].serials;
  return serials.contains(journal.first_serial) && serials.contains(journal.last_serial) ? journal
                                                                                         : Journal();
}

void ChangeLoader::list(const LmdbReader& reader, Kind kind, const SerialSet& serials,
                        const std::function<void(const LmdbValue&)>& take) {
  std::vector<uint64_t>& listed = listed_[kind];
  reader.scan(kind, serials, [&](const LmdbValue& value) {
    take(value);
    if (value.key.part == (has_two_parts(kind) ? 1 : 0)) listed.push_back(value.key.serial);
    return true;
  });
}

void ChangeLoader::read(const LmdbReader& reader, const Version& version, const CommittedChanges* earlier) {
  const Changes& changes = version.changes;
  earlier_ = earlier;
  listed_.clear();
  if (changes.bytes() == 0) return;
  const Journal known = journal_so_far(version);
  if (known.cells > 0 && checksum_of_record(reader, known.last_serial) != known.last_checksum)
    earlier_ = nullptr;
  list(reader, Kind::journal, changes[Kind::journal].serials.from(journal_so_far(version).last_serial + 1),
       [&](const LmdbValue& value) {
         if (!journal_.contains(value.key.serial))
           journal_[value.key.serial] =
               std::make_shared<const JournalRecord>(read_change<JournalRecord>(reader, value));
       });
  if (!listed_[Kind::journal].empty())
    last_checksum_ = checksum_of_record(reader, listed_[Kind::journal].back());
  EntryScan entries(reader);
  const auto take_overlay = [&](const LmdbValue& value) {
    const uint64_t serial = value.key.serial;
    if (overlays_.contains(serial) || (earlier_ != nullptr && earlier_->overlays->find(serial))) return;
    if (const auto entry = entries.take(value))
      overlays_[serial] = std::make_shared<const Overlay>(OverlayEntry::from(*entry), value.offset);
  };
  if (!is_unchanged(version, Kind::overlay))
    list(reader, Kind::overlay, changes[Kind::overlay].serials, take_overlay);
  const auto take_drops = [&](const LmdbValue& value) {
    const uint64_t serial = value.key.serial;
    if (drops_.contains(serial) ||
        (earlier_ != nullptr &&
         std::ranges::binary_search(earlier_->drops->records, serial, {}, &Drops::Record::serial)))
      return;
    const auto record = read_change<DropRecord>(reader, value);
    auto& [described, chunk] = drops_[serial];
    described = {serial, record.first_seq, value.size};
    chunk.steps.set_bounds(record.first_seq, record.steps);
    chunk.starts.set_bounds(record.first_seq, record.starts);
    chunk.open_ends.set_bounds(record.first_seq, record.open_ends);
  };
  if (!is_unchanged(version, Kind::drops))
    list(reader, Kind::drops, changes[Kind::drops].serials, take_drops);
}

void ChangeLoader::check_listed(const Version& version, Kind kind, uint64_t digest) {
  for (const uint64_t serial : listed_[kind]) digest ^= HeldValues::digest_of(serial);
  if (digest != version.changes[kind].digest) fail<CorruptError>("{} is incomplete", kChanges);
}

Journal ChangeLoader::build_journal(const Version& version, const Schema& schema) {
  Journal journal = journal_so_far(version);
  check_listed(version, Kind::journal, journal.digest);
  journal.digest = version.changes[Kind::journal].digest;
  const std::vector<uint64_t>& serials = listed_[Kind::journal];
  if (serials.empty()) return journal;
  journal.last_checksum = last_checksum_;
  size_t cells = journal.cells;
  for (const uint64_t serial : serials) {
    for (const auto& column : journal_[serial]->columns) cells += column.seqs.size();
  }
  if (!journal.table || journal.table->size() != journal.cells || cells > journal.table->capacity()) {
    const auto smaller = std::exchange(
        journal.table, std::make_shared<CellTable>(std::min(4 * cells, cells + 128 * kKiB) + kKiB));
    if (smaller) journal.table->copy(*smaller, journal.cells);
  }
  for (const uint64_t serial : serials)
    append_record(journal, std::exchange(journal_[serial], nullptr), schema);
  return journal;
}

std::shared_ptr<const Overlays> ChangeLoader::build_overlays(const Version& version, const Schema& schema) {
  if (is_unchanged(version, Kind::overlay)) return earlier_->overlays;
  check_listed(version, Kind::overlay);
  const auto overlays = std::make_shared<Overlays>();
  for (const uint64_t serial : listed_[Kind::overlay])
    place_overlay(*overlays,
                  overlays_.contains(serial) ? overlays_[serial] : earlier_->overlays->find(serial), schema,
                  version);
  return overlays;
}

std::shared_ptr<const Drops> ChangeLoader::build_drops(const Version& version) {
  if (is_unchanged(version, Kind::drops)) return earlier_->drops;
  check_listed(version, Kind::drops);
  const auto drops =
      earlier_ != nullptr ? std::make_shared<Drops>(*earlier_->drops) : std::make_shared<Drops>();
  const auto replace_chunk = [&](uint64_t first_seq, const Drops& source) {
    for (const auto set : {&Drops::steps, &Drops::starts, &Drops::open_ends})
      ((*drops).*set).set_bounds(first_seq, (source.*set).bounds(first_seq));
  };
  const std::vector<uint64_t>& serials = listed_[Kind::drops];
  std::erase_if(drops->records, [&](const Drops::Record& record) {
    const bool gone = !std::ranges::binary_search(serials, record.serial);
    if (gone) replace_chunk(record.first_seq, {});
    return gone;
  });
  for (const uint64_t serial : serials) {
    const auto read = drops_.extract(serial);
    if (!read) continue;
    replace_chunk(read.mapped().first.first_seq, read.mapped().second);
    drops->records.push_back(read.mapped().first);
  }
  std::ranges::sort(drops->records, {}, &Drops::Record::serial);
  return drops;
}

CommittedChanges ChangeLoader::finish(std::shared_ptr<const DataFile> data, uint64_t transaction,
                                      const Version& version, const SchemaRef& schema) {
  // These are assigned one by one, since GCC 11 leaks an aggregate's earlier members if a later initializer
  // throws.
  CommittedChanges changes{std::move(data), transaction, schema, version.begin_seq, version.changes};
  changes.journal = build_journal(version, *schema);
  changes.overlays = build_overlays(version, *schema);
  changes.drops = build_drops(version);
  return changes;
}

}  // namespace replaydb
