#include "api/editing.h"

#include "api/opening.h"
#include "schema/infer.h"
#include "schema/metadata.h"
#include "updates/update_writer.h"
#include "write/all_writers.h"
#include "write/episode_dropper.h"
#include "write/live_segments.h"

namespace replaydb {
namespace {

// Flushes all of this process's handles on the store first, so that `change` sees every step they have added.
void commit_after_flush(Connection& store, const std::function<void(Edit&, Rows&)>& change) {
  store.writer.check_writable();
  flush_siblings(store.writer);
  const Lock calls(store.writer.calls());
  store.writer.flush();
  store.writer.commit([&](Edit& edit, const Snapshot& snapshot) {
    SnapshotRows rows(store.snapshots.cache(), snapshot);
    change(edit, rows);
  });
}

}  // namespace

void Store::resize(uint64_t capacity) const {
  const auto connection = connection_of(*this);
  require(capacity >= 1, "capacity must be at least 1, got 0");
  commit_after_flush(*connection, [&](Edit& edit, Rows& rows) {
    edit.root.capacity = stored_capacity(capacity);
    LiveSegments(rows.snapshot().table()).evict(edit.root, rows.snapshot().dropped());
    release_evicted(edit, rows.updates());
  });
}

uint64_t drop_episodes(Connection& store, std::span<const int64_t> ids) {
  store.writer.check_writable();
  if (ids.empty()) return 0;
  uint64_t steps = 0;
  commit_after_flush(store, [&](Edit& edit, Rows& rows) {
    const EpisodeDropper dropper(rows, ids);
    dropper.write(edit);
    steps = dropper.new_steps();
  });
  if (steps > 0) store.writer.vacuum();
  return steps;
}

std::string read_metadata(const Snapshot& snapshot) {
  const uint64_t serial = snapshot.root().metadata_serial;
  if (serial == 0) return std::string(kNoMetadata);
  return snapshot.data().read_lmdb([&](const LmdbReader& reader) {
    // A later commit may have replaced the record, and deleted it.
    return reader.metadata(reader.locate({Kind::metadata, serial}) ? serial : reader.root().metadata_serial);
  });
}

std::string Store::metadata() const {
  return connection_of(*this)->readers.read([](ReadScope& scope) { return read_metadata(scope.snapshot()); });
}

void Store::set_metadata(std::string_view json) const {
  const auto connection = connection_of(*this);
  Connection& store = *connection;
  store.writer.check_writable();
  const std::string compact = compact_metadata(json);
  const Lock calls(store.writer.calls());
  store.writer.commit([&](Edit& edit, const Snapshot&) { edit.put_metadata(compact); });
}

void Store::add_field(const Field& field) const {
  const auto connection = connection_of(*this);
  Connection& store = *connection;
  store.writer.check_writable();
  const Lock calls(store.writer.calls());
  const auto check = [&](const Schema& stored) {
    auto extended = with_field(stored, field);
    if (extended) check_budget(store.options, extended->stored_step_bytes, extended->scratch_bytes);
    return extended;
  };
  if (!check(*store.readers.committed()->schema)) return;
  store.writer.commit([&](Edit& edit, const Snapshot& snapshot) {
    if (const auto extended = check(*snapshot.schema())) edit.change_schema(*snapshot.schema(), *extended);
  });
}

}  // namespace replaydb
