#include "lmdb/lmdb_reader.h"

#include "format/requirements.h"
#include "schema/metadata.h"

namespace replaydb {

LmdbReader::LmdbReader(const File& data, const ValueTable* salvaged)
    : data_(&data),
      salvaged_(salvaged),
      metas_(salvaged != nullptr ? lmdb::Metas{} : lmdb::read_metas(data)) {}

// Pages that transaction n + 1 frees are first reused by n + 3, which starts once n + 2 is committed.
bool LmdbReader::outdated() const {
  return salvaged_ == nullptr && lmdb::read_metas(*data_).newest.transaction > transaction() + 1;
}

LmdbReader LmdbReader::previous() const {
  LmdbReader earlier = *this;
  earlier.metas_ = {metas_.previous, {}};
  return earlier;
}

bool LmdbReader::scan(Kind kind, const SerialSet& serials, const ValueVisitor& visit) const {
  return std::ranges::all_of(serials.ranges, [&](const SerialSet::Range& range) {
    const RecordKey begin{kind, range.begin};
    const RecordKey end{kind, range.end};
    if (salvaged_ == nullptr) return lmdb::scan(*data_, metas_.newest, begin, end, visit);
    return std::all_of(salvaged_->lower_bound(begin), salvaged_->lower_bound(end), [&](const auto& item) {
      const auto& [key, value] = item;
      return visit({key, value.offset, value.size, value.mended.empty(), value.mended});
    });
  });
}

bool LmdbReader::scan_segments(const SerialSet& serials,
                               const std::function<bool(SegmentEntry, const LmdbValue&)>& visit,
                               Kind kind) const {
  EntryScan entries(*this);
  return scan(kind, serials, [&](const LmdbValue& value) {
    auto entry = entries.take(value);
    return !entry || visit(std::move(*entry), value);
  });
}

std::optional<SegmentEntry> EntryScan::take(const LmdbValue& value) {
  if (value.key.part == 0) entry_ = decode_record<SegmentEntry>(reader_.read(value), "a segment's entry");
  if (!entry_ || entry_->serial != value.key.serial || value.key.part > 1 ||
      (value.key.part == 1 && entry_->used_bytes() > value.size)) {
    fail<CorruptError>("a segment's entry is damaged");
  }
  return value.key.part == 0 ? std::nullopt : std::exchange(entry_, std::nullopt);
}

std::optional<LmdbValue> LmdbReader::locate(RecordKey key) const {
  std::optional<LmdbValue> found;
  scan(key.kind, SerialSet::only(key.serial), [&](const LmdbValue& value) {
    if (value.key == key) found = {key, value.offset, value.size, value.has_own_pages};
    return !found;
  });
  return found;
}

std::optional<Bytes> LmdbReader::find(RecordKey key) const {
  std::optional<Bytes> found;
  scan(key.kind, SerialSet::only(key.serial), [&](const LmdbValue& value) {
    if (value.key == key) found = read(value);
    return !found;
  });
  return found;
}

Root LmdbReader::root() const {
  auto root = get<Root>({}, "the root record");
  check_can_read(root.requirements, data_->path());
  return root;
}

void LmdbReader::each_stream(const StreamsRef& ref, const std::function<void(StreamState&)>& visit) const {
  constexpr const char* kWhat = "the record of open episodes";
  const Bytes bytes = required({Kind::streams, ref.serial}, kWhat);
  RecordReader record(bytes, kWhat);
  uint32_t count = 0;
  for (record(count); count > 0; --count) {
    StreamState state{};
    record(state);
    visit(state);
  }
}

Bytes LmdbReader::required(RecordKey key, const char* what) const {
  auto bytes = find(key);
  if (!bytes) fail<CorruptError>("{} is missing", what);
  return std::move(*bytes);
}

CheckpointRecord LmdbReader::checkpoint(uint64_t serial) const {
  auto record = get<CheckpointRecord>({Kind::checkpoint, serial}, "a checkpoint's record");
  if (record.serial != serial) fail<CorruptError>("a checkpoint's record is misplaced");
  return record;
}

std::vector<CheckpointRecord> LmdbReader::checkpoints(const Root& root) const {
  std::vector<CheckpointRecord> records;
  root.checkpoints.each([&](uint64_t serial) { records.push_back(checkpoint(serial)); });
  return records;
}

std::string LmdbReader::metadata(uint64_t serial) const {
  if (serial == 0) return std::string(kNoMetadata);
  auto record = get<MetadataRecord>({Kind::metadata, serial}, "the store's metadata");
  if (record.serial != serial) fail<CorruptError>("the store's metadata is misplaced");
  return std::move(record.json);
}

SerialsByKind LmdbReader::all_holdings(const Root& root) const {
  SerialsByKind held = root.holdings();
  for (const CheckpointRecord& record : checkpoints(root)) held.add(record.holdings());
  return held;
}

bool LmdbReader::erasable(const LmdbValue& value) const {
  return !value.has_own_pages || lmdb::claimed_pages(*data_, metas_.newest, value) ==
                                     lmdb::pages_for_value(value.size, metas_.newest.page_bytes());
}

}  // namespace replaydb
