#include "snapshot/state_loader.h"

#include <fcntl.h>

#include "lmdb/audit.h"
#include "lmdb/directory.h"
#include "table/table_builder.h"
#include "updates/change_loader.h"

namespace replaydb {
namespace {

std::shared_ptr<const DataFile> open_data_file(const Path& directory, const ValueTable* salvaged) {
  File file(directory / kDataFile, O_RDONLY);
  platform::expect_random_reads(file.fd());
  platform::note_last_access(file.fd());
  return std::make_shared<const DataFile>(DataFile{directory, std::move(file), salvaged});
}

}  // namespace

void fail_no_checkpoint(const Path& directory, const std::optional<std::string>& name,
                        const std::vector<CheckpointRecord>& existing) {
  std::string names;
  for (const CheckpointRecord& record : existing) {
    if (names.size() < 400) names += (names.empty() ? "; it has " : ", ") + quote(record.name);
  }
  fail<NotFoundError>("store {} has no checkpoint{}{}", quote(directory.native()),
                      name ? " " + quote(*name) : "", names);
}

StateLoader::StateLoader(const Path& directory, Settings settings)
    : directory_(directory),
      settings_(std::move(settings)),
      table_budget_(std::make_shared<TableBudget>(settings_.table_bytes)) {
  if (settings_.locks != nullptr) publisher_.emplace(directory, *settings_.locks, settings_.table_bytes);
  if (settings_.is_frozen) settings_.locks->pin_all_serials();
  const auto data = open_data_file(directory, settings_.salvaged);
  if (settings_.salvaged == nullptr) {
    data->read_lmdb([](const LmdbReader& reader) {
      check_size(reader);
      return true;
    });
  }
  load(data, Trust::index);
  if (settings_.is_frozen) settings_.locks->pin_serials(state_->root.next_serial);
}

bool StateLoader::refresh() {
  const auto data = state_->data;
  if (!settings_.is_frozen && data->file.replaced() && !data->file.moved_to()) {
    reload(open_data_file(directory_, settings_.salvaged), Trust::index);
  } else if (publisher_ && publisher_->needs_new_file(state_->table)) {
    publisher_.emplace(directory_, *settings_.locks, settings_.table_bytes);
    reload(data, Trust::index);
  } else if (LmdbReader(data->file, data->salvaged).transaction() != state_->transaction) {
    reload(data, state_->table.may_move() ? Trust::lmdb_only : Trust::earlier_and_index);
  } else {
    if (publisher_) publisher_->publish(state_->table, state_->version());
    return false;
  }
  return true;
}

bool StateLoader::is_damage(const ValueCheckError& error) {
  if (error.key.serial == 0) return true;  // a write buffer cannot have been deleted
  std::shared_ptr<const FileValue> value = state_->changes.overlays->find(error.key.serial);
  try {
    if (!value) value = state_->table.by_serial(error.key.serial);
  } catch (const StaleSnapshot&) {
    return false;
  }
  if (!value || value->file_offset != error.file_offset) return false;
  const auto [transaction, bytes] = state_->data->read_lmdb(
      [&](const LmdbReader& reader) { return std::pair(reader.transaction(), reader.locate(value->key)); });
  if (bytes && bytes->offset == error.file_offset) return true;
  if (transaction == state_->transaction) reload(std::shared_ptr(state_->data), Trust::lmdb_only);
  return false;
}

void StateLoader::load(const std::shared_ptr<const DataFile>& data, Trust trust) {
  StateRef state = read_state(data, trust);
  if (state_ && state->root.store_id != state_->root.store_id) {
    fail<NotFoundError>("store {} was replaced by another while it was open; open it again",
                        quote(directory_.native()));
  }
  if (data->salvaged == nullptr && !state->table.adds_up_to(state->version())) {
    if (trust == Trust::lmdb_only) fail<CorruptError>("the table of segments is incomplete");
    return load(data, trust == Trust::index ? Trust::lmdb_only : Trust::index);
  }
  state_ = std::move(state);
  if (publisher_)
    publisher_->publish(
        state_->table, state_->version(),
        trust == Trust::lmdb_only ? TablePublisher::Listing::suspect : TablePublisher::Listing::trusted);
}

void StateLoader::reload(const std::shared_ptr<const DataFile>& data, Trust trust) {
  try {
    load(data, trust);
  } catch (const CorruptError&) {
    if (!settings_.is_frozen) throw;
    fail<BusyError>(
        "store {} lost steps while they were being read, to a writer that cannot see this reader's lock or "
        "whose disk is full; make a checkpoint there, and read that checkpoint",
        quote(directory_.native()));
  }
}

Root StateLoader::read_root(const LmdbReader& reader, const DataFile& data) const {
  if (settings_.is_frozen && state_) return state_->root;
  return data.salvaged != nullptr ? reader.root() : newest_root(reader);
}

StateRef StateLoader::read_state(const std::shared_ptr<const DataFile>& data, Trust trust) const {
  const CommittedState* earlier = trust == Trust::earlier_and_index ? state_.get() : nullptr;
  TableBuilder builder(earlier != nullptr ? &earlier->table : nullptr, table_budget_);
  const auto index = publisher_ ? publisher_->file() : nullptr;
  bool may_adopt = index && trust != Trust::lmdb_only;
  ChangeLoader changes;
  const auto state = data->read_lmdb([&](const LmdbReader& reader) {
    Root root = read_root(reader, *data);
    const auto checkpoint =
        settings_.checkpoint ? std::optional(find_checkpoint(reader, root)) : std::nullopt;
    const Version& version = checkpoint ? checkpoint->version : root.live;
    const Bytes& late_fields = version.changes.late_fields;
    auto schema =
        earlier != nullptr && earlier->root.schema_serial == root.schema_serial &&
                earlier->version().changes.late_fields == late_fields
            ? earlier->schema
            : Schema::decode(reader.find({Kind::schema, root.schema_serial}).value_or(Bytes()), late_fields);
    // Within a generation, only the ends of the table change.
    if (may_adopt && (earlier == nullptr || earlier->root.generation_id != root.generation_id)) {
      builder.adopt(index->read_list(index->read_header()), *data, version);
      may_adopt = false;
    }
    SegmentTable table(builder.build(reader, version, schema->row_bytes), data, reader.transaction(), index);
    // A commit that could not be synced is rolled back, so the root may be older than the earlier state's.
    const bool follows = earlier != nullptr && earlier->root.next_serial <= root.next_serial;
    changes.read(reader, version,
                 follows && earlier->root.generation_id == root.generation_id ? &earlier->changes : nullptr);
    const uint64_t reloads = state_ ? state_->reloads + (follows ? 0 : 1) : 0;
    const uint64_t generation =
        state_ ? state_->generation + (state_->root.generation_id == root.generation_id ? 0 : 1) : 0;
    return std::make_shared<CommittedState>(CommittedState{data, reader.transaction(), generation, reloads,
                                                           std::move(root), checkpoint, std::move(schema),
                                                           std::move(table)});
  });
  state->changes = changes.finish(data, state->transaction, state->version(), state->schema);
  return state;
}

CheckpointRecord StateLoader::find_checkpoint(const LmdbReader& reader, const Root& root) const {
  if (state_) {
    if (root.checkpoints.contains(state_->checkpoint->serial)) return *state_->checkpoint;
    fail<NotFoundError>("checkpoint {} of store {} was dropped or replaced while it was open",
                        quote(state_->checkpoint->name), quote(directory_.native()));
  }
  if (root.checkpoints.contains(settings_.checkpoint_serial))
    return reader.checkpoint(settings_.checkpoint_serial);
  const auto records = reader.checkpoints(root);
  const auto found = std::ranges::find(records, *settings_.checkpoint, &CheckpointRecord::name);
  if (found == records.end()) fail_no_checkpoint(directory_, settings_.checkpoint, records);
  return *found;
}

}  // namespace replaydb
