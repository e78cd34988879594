#include "api/versions.h"

#include <fcntl.h>

#include "api/opening.h"
#include "lmdb/audit.h"
#include "schema/infer.h"
#include "schema/metadata.h"
#include "snapshot/generation.h"
#include "updates/update_commit.h"
#include "write/episode_dropper.h"
#include "write/live_segments.h"
#include "write/vacuum.h"

namespace replaydb {
namespace {

constexpr size_t kStateChunkBytes = kMiB;
constexpr size_t kUnnamedKept = 2;

const CheckpointRecord& pick_checkpoint(const Path& directory, const std::vector<CheckpointRecord>& records,
                                        const std::optional<std::string>& name) {
  const auto found = name ? std::ranges::find(records, *name, &CheckpointRecord::name)
                          : records.end() - (records.empty() ? 0 : 1);
  if (found == records.end()) fail_no_checkpoint(directory, name, records);
  return *found;
}

void name_checkpoint(Edit& edit, CheckpointRecord& record) {
  const auto& earlier = edit.checkpoint_names();
  while (!record.named &&
         (record.name.empty() ||
          std::ranges::count(earlier, record.name, &GarbageCollector::CheckpointName::name) > 0)) {
    record.name = fmt::format("auto-{}", ++edit.root.unnamed_checkpoints);
  }
  size_t unnamed = record.named ? 0 : 1;
  for (auto old = earlier.rbegin(); old != earlier.rend(); ++old) {
    if (old->name == record.name || (!old->named && ++unnamed > kUnnamedKept))
      edit.root.checkpoints.remove(old->serial);
  }
}

std::vector<CheckpointRecord> checkpoints_of(const Edit& edit, const Snapshot& snapshot) {
  return LmdbReader(snapshot.file()).checkpoints(edit.root);
}

// A script that saves a phase and clears the store would otherwise erase that phase when it is run again.
void refuse_to_empty(const Path& directory, const std::vector<CheckpointRecord>& records,
                     const std::string& name) {
  const auto old = std::ranges::find(records, name, &CheckpointRecord::name);
  if (old == records.end() || old->version.steps() == 0) return;
  fail<ExistsError>(
      "checkpoint {} of store {} has {} steps, and the store is empty; choose another name, or pass "
      "replace=True (--replace) to give those steps up",
      quote(name), quote(directory.native()), old->version.steps());
}

void flush_other_handles(Connection& store) {
  store.writer.check_writable();
  for (const auto& writer : store.contents.open_store().writers()) {
    if (writer.get() != &store.writer) writer->flush_quietly(kForever);
  }
}

Editor::Change with_rows(Connection& store, std::function<void(Edit&, Rows&)> change) {
  return [&store, change = std::move(change)](Edit& edit, const Snapshot& snapshot) {
    const Cache::ReadGuard visit(store.cache);
    Rows rows(store.cache);
    rows.use(&snapshot);
    change(edit, rows);
  };
}

// For a change that must see all steps that this process has added.
void change_flushed(Connection& store, std::function<void(Edit&, Rows&)> change) {
  flush_other_handles(store);
  const Lock calls(store.writer.calls());
  store.writer.flush();
  store.writer.change(with_rows(store, std::move(change)));
}

// It only saves space, so a store that is full, busy or damaged goes without, and other calls report that.
void vacuum_last_segments(Connection& store) {
  try {
    std::atomic<uint64_t>& first = store.first_serial_to_vacuum;
    constexpr auto kUrgency = Vacuum::Urgency::saves_space;
    if (!Vacuum(*store.contents.current().get(), kUrgency, first).has_work()) return;
    const Lock calls(store.writer.calls());
    store.writer.change(with_rows(store, [&](Edit& edit, Rows& rows) {
      first = std::max(first.load(), Vacuum(rows.snapshot(), kUrgency, first).write(edit, rows));
    }));
  } catch (const StaleSnapshot&) {
    return;  // another handle has evicted or thinned them
  } catch (const Error&) {
    store.writer.note_possible_garbage();
  }
}

// How a handle goes on after it has replaced the steps.
struct Resumption {
  bool cut_open_episodes = true;
  std::optional<Seeds::Position> seeds{};
};

// It begins a new generation, in which all that any handle has not committed is void. Each handle drops that
// by itself, when it sees the commit. Their calls are waited for only so that none goes on adding in vain.
void replace_live(Connection& store,
                  const std::function<Resumption(Edit&, const Snapshot&)>& replace) UNCHECKED_LOCKS {
  const auto writers = store.contents.open_store().writers();
  std::vector<std::unique_lock<CallMutex>> quiet;
  quiet.reserve(writers.size());
  for (const auto& writer : writers) quiet.emplace_back(writer->calls());
  Resumption resumption;
  const auto change = [&](Edit& edit, const Snapshot& snapshot) {
    edit.root.generation = Random::entropy();
    for (WriterSlot& slot : edit.root.writers) slot.heap_floor = slot.heap_end = 0;
    resumption = replace(edit, snapshot);
  };
  store.writer.change(change, Writer::Access::exclusive, [&]() UNCHECKED_LOCKS {
    store.writer.set_cut_on_resume(resumption.cut_open_episodes);
    if (resumption.seeds) store.seeds.move_to(*resumption.seeds);
    for (const auto& writer : writers) writer->forget_failure();
  });
}

}  // namespace

Checkpoint describe(const CheckpointRecord& record) {
  return {record.name,
          record.version.steps(),
          record.time,
          record.state_bytes.value_or(0),
          record.state_bytes.has_value(),
          record.serial};
}

void read_state(const Path& directory, const Checkpoint& checkpoint,
                const std::function<void(ByteSpan)>& consume) {
  const File data(directory / kDataFile, O_RDONLY);
  const auto held = [&](const LmdbReader& reader) {
    if (!reader.root().checkpoints.contains(checkpoint.serial)) {
      fail<NotFoundError>("checkpoint {} of store {} was dropped or replaced", quote(checkpoint.name),
                          quote(directory.native()));
    }
    return reader.checkpoint(checkpoint.serial);
  };
  check_page_numbers(data);
  uint64_t bytes = 0;
  for (const SerialSet::Range& range : read_lmdb(data, held).state.ranges) {
    for (uint64_t serial = range.begin; serial < range.end; ++serial) {
      const Bytes chunk = read_lmdb(data, [&](const LmdbReader& reader) {
        held(reader);
        return reader.state(serial);
      });
      if ((bytes += chunk.size()) > checkpoint.state_bytes) break;
      consume(chunk);
    }
  }
  if (bytes != checkpoint.state_bytes) fail<CorruptError>("a checkpoint's state is damaged");
}

std::vector<CheckpointRecord> list_checkpoints(Connection& store) {
  return store.readers.read([](ReadScope& scope) {
    return scope.snapshot().data().read_lmdb(
        [](const LmdbReader& reader) { return reader.checkpoints(reader.root()); });
  });
}

CheckpointRecord make_checkpoint(Connection& store, const std::optional<std::string>& name,
                                 std::optional<ByteSpan> state, bool replace) {
  require(!name || (!name->empty() && name->size() <= kMaxNameBytes),
          "a checkpoint's name must have 1 to {} bytes", kMaxNameBytes);
  flush_other_handles(store);
  const Lock calls(store.writer.calls());
  store.writer.become_writer();
  store.writer.flush();
  const bool streams_cut = store.writer.cuts_stored_streams();
  CheckpointRecord record;
  store.writer.change([&](Edit& edit, const Snapshot& snapshot) {
    if (name && !replace && edit.root.live.steps() == 0)
      refuse_to_empty(store.directory, checkpoints_of(edit, snapshot), *name);
    const Seeds::Position seeds = store.seeds.position();
    record = {.name = name.value_or(""),
              .named = name.has_value(),
              .time = unix_seconds(),
              .capacity = edit.root.capacity,
              .version = edit.root.live,
              .slot = store.writer.slot_number(),
              .streams_cut = streams_cut,
              .seed = seeds.seed,
              .draws = seeds.draws};
    if (state) record.state_bytes = state->size();
    for (size_t at = 0; state && at < state->size(); at += kStateChunkBytes) {
      check_interrupt();
      const ByteSpan chunk = state->subspan(at, std::min(kStateChunkBytes, state->size() - at));
      edit.put_state(record, Bytes(chunk.begin(), chunk.end()));
    }
    name_checkpoint(edit, record);
    edit.put_checkpoint(record);
  });
  return record;
}

CheckpointRecord restore_checkpoint(Connection& store, const std::optional<std::string>& name, bool cut) {
  store.writer.check_writable();
  CheckpointRecord record = pick_checkpoint(store.directory, list_checkpoints(store), name);
  replace_live(store, [&](Edit& edit, const Snapshot& snapshot) {
    const uint32_t slot = store.writer.slot_number();
    record = pick_checkpoint(store.directory, checkpoints_of(edit, snapshot), name);
    Root& root = edit.root;
    root.live = record.version;
    if (root.live.steps() > root.capacity.value_or(UINT64_MAX)) root.capacity = record.capacity;
    // This handle takes over the streams of the one that made the checkpoint.
    for (StreamsRef& ref : root.live.streams)
      ref.slot = ref.slot == record.slot ? slot : ref.slot == slot ? record.slot : ref.slot;
    return Resumption{cut || record.streams_cut, Seeds::Position{record.seed, record.draws}};
  });
  return record;
}

void drop_checkpoint(Connection& store, const std::string& name) {
  store.writer.check_writable();
  pick_checkpoint(store.directory, list_checkpoints(store), name);
  const Lock calls(store.writer.calls());
  store.writer.change([&](Edit& edit, const Snapshot& snapshot) {
    edit.root.checkpoints.remove(
        pick_checkpoint(store.directory, checkpoints_of(edit, snapshot), name).serial);
  });
}

void clear(Connection& store, bool with_checkpoints) {
  store.writer.check_writable();
  replace_live(store, [&](Edit& edit, const Snapshot& snapshot) {
    edit.root.generation = new_generation_for_clear();
    Version empty;
    empty.added = edit.root.live.added + snapshot.uncommitted_steps();
    empty.largest_priority = store.priorities.largest(snapshot.committed());
    empty.changes.late_fields = edit.root.live.changes.late_fields;
    edit.root.live = std::move(empty);
    if (with_checkpoints) edit.root.checkpoints = {};
    return Resumption{};
  });
}

void resize(Connection& store, uint64_t capacity) {
  require(capacity >= 1, "capacity must be at least 1, got 0");
  change_flushed(store, [&](Edit& edit, Rows& rows) {
    edit.root.capacity = stored_capacity(capacity);
    LiveSegments(rows.snapshot().table()).evict(edit.root, rows.snapshot().dropped());
    release_evicted(edit, rows);
  });
}

uint64_t drop_episodes(Connection& store, std::span<const int64_t> ids) {
  store.writer.check_writable();
  if (ids.empty()) return 0;
  uint64_t steps = 0;
  change_flushed(store, [&](Edit& edit, Rows& rows) {
    const EpisodeDropper dropper(rows, ids);
    dropper.write(edit);
    steps = dropper.new_steps();
  });
  if (steps > 0) vacuum_last_segments(store);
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

void set_metadata(Connection& store, std::string_view json) {
  store.writer.check_writable();
  const std::string compact = compact_metadata(json);
  const Lock calls(store.writer.calls());
  store.writer.change([&](Edit& edit, const Snapshot&) { edit.put_metadata(compact); });
}

void add_field(Connection& store, const Field& field) {
  store.writer.check_writable();
  const Lock calls(store.writer.calls());
  const auto check = [&](const Schema& stored) {
    auto extended = with_field(stored, field);
    if (extended) check_budget(store.options, extended->stored_step_bytes, extended->scratch_bytes);
    return extended;
  };
  if (!check(*store.readers.committed()->schema)) return;
  store.writer.change([&](Edit& edit, const Snapshot& snapshot) {
    if (const auto extended = check(*snapshot.schema())) edit.change_schema(*snapshot.schema(), *extended);
  });
}

}  // namespace replaydb
