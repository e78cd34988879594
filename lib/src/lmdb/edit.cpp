#include "lmdb/edit.h"

#include "format/requirements.h"
#include "lmdb/audit.h"
#include "lmdb/directory.h"
#include "lmdb/free_list.h"
#include "schema/metadata.h"

namespace replaydb {

Edit::Edit(const File& data, Root previous, GarbageCollector& collector, FreeListCheck* free_list)
    : root(previous),
      data_(data),
      previous_(std::move(previous)),
      collector_(collector),
      free_list_(free_list) {
  // LMDB would quietly make a new file in place of one that is gone.
  const Path path = data.current_path();
  check_can_write(root.requirements, path);
  if (data.size() > 0) {
    reader_.emplace(data);
    check_size(*reader_);
    if (!root.is_format_2) upgrade_manifest(path.parent_path());
  }
  root.untouched_copy = false;
  begin_transaction(path);
}

void Edit::begin_transaction(const Path& path) {
  if (free_list_ != nullptr) free_list_->begin(data_);
  transaction_.emplace(path, free_list_);
}

void Edit::put(RecordKey key, std::span<const ByteSpan> pieces) {
  transaction_->put(key, pieces);
  if (key.part == 0) added_[key.kind].add(key.serial);
  large_puts_ += total_size(pieces) >= kLargeValueBytes ? 1 : 0;
}

void Edit::erase(RecordKey key) {
  const auto value = reader_->locate(key);
  if (!value || !reader_->erasable(*value)) fail<CorruptError>("{} is damaged", quote(data_.path().native()));
  transaction_->erase(key);
}

void Edit::put_schema(const SchemaRecord& rows) {
  root.schema_serial = new_serial();
  put({Kind::schema, root.schema_serial}, encode_record(rows));
  note_features(root.requirements, Schema(rows));
}

void Edit::put_late_columns(const Schema& schema) {
  root.live.changes.late_fields = schema.encode_late();
  note_features(root.requirements, schema);
}

void Edit::change_schema(const Schema& stored, const Schema& wanted) {
  if (const SchemaRecord rows = wanted.of_rows(); encode_record(rows) != encode_record(stored.of_rows()))
    put_schema(rows);
  put_late_columns(wanted);
}

void Edit::put_metadata(const std::string& compact_json) {
  const uint64_t serial = new_serial();
  const bool is_empty = compact_json == kNoMetadata;
  if (!is_empty) put({Kind::metadata, serial}, encode_record(MetadataRecord{serial, compact_json}));
  name_metadata(root, is_empty ? 0 : serial);
  root.metadata_change_serial = serial;  // an older copy must not bring back cleared metadata
}

void Edit::put_state(CheckpointRecord& owner, const Bytes& chunk) {
  spill();
  const uint64_t serial = new_serial();
  put({Kind::state, serial}, encode_record(chunk));
  owner.state.add(serial);
}

void Edit::put_checkpoint(CheckpointRecord& record) {
  record.serial = new_serial();
  put({Kind::checkpoint, record.serial}, encode_record(record));
  root.checkpoints.add(record.serial);
  checkpoint_ = record;
}

void Edit::release(RecordKey key, uint64_t bytes) {
  root.live.changes[key.kind].remove(key.serial, bytes);
  ++released_;
}

void Edit::append_log(const LogRecord& record) {
  const Bytes bytes = encode_record(record);
  const uint64_t serial = new_serial();
  put({Kind::log, serial}, bytes);
  root.live.log.add(serial);
  root.live.log_bytes += log_cost(bytes.size());
}

void Edit::append_masses(uint64_t end_seq, std::span<const float> masses) {
  if (!masses.empty()) append_log({0, end_seq - masses.size(), {}, {masses.begin(), masses.end()}});
}

void Edit::put_root(Root& stored) {
  stored.is_format_2 = true;
  stored.transaction = transaction_->number();
  transaction_->put({}, encode_record(stored));
}

void Edit::spill(uint64_t at_bytes) {
  if (transaction_->bytes() < at_bytes) return;
  previous_.next_serial = std::max(previous_.next_serial, root.next_serial);
  previous_.has_garbage = true;
  put_root(previous_);
  transaction_->commit();
  begin_transaction(data_.current_path());
  reader_.emplace(data_);
  added_ = {};
  large_puts_ = 0;
}

void Edit::commit() {
  if (reader_) {
    const GarbageCollector::Commit commit{previous_, added_,      checkpoint_ ? &*checkpoint_ : nullptr,
                                          pinned,    large_puts_, released_};
    for (const RecordKey key : collector_.collect(*reader_, commit, root)) transaction_->erase(key);
  }
  const SerialsByKind held = root.holdings();
  for (const Kind kind : kValueKinds) root.has_garbage |= !added_[kind].without(held[kind]).empty();
  // Each commit takes a serial, which distinguishes its root from the earlier roots that free pages still
  // hold.
  root.next_serial = std::max(root.next_serial, previous_.next_serial) + 1;
  put_root(root);
  schedule_point("before LMDB commits");
  transaction_->commit();
  transaction_.reset();
}

}  // namespace replaydb
