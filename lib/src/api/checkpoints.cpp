#include "api/checkpoints.h"

#include <fcntl.h>

#include "lmdb/audit.h"
#include "lmdb/directory.h"
#include "snapshot/generation.h"
#include "write/all_writers.h"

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

// Gives an unnamed record a name. Then drops any checkpoint of the same name, and the oldest unnamed
// checkpoints.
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

// How a handle goes on after it has replaced the steps.
struct Resumption {
  bool cut_open_episodes = true;
  std::optional<Seeds::Position> seeds{};
};

// Replaces the live version and begins a new generation, which voids everything that any handle has not
// committed. Each handle drops its own write buffers when it sees the commit. The call locks of this
// process's writers are taken only so that no writer goes on adding steps that would be dropped.
void replace_live(Connection& store,
                  const std::function<Resumption(Edit&, const Snapshot&)>& replace) UNCHECKED_LOCKS {
  const auto writers = writers_of_same_store(store.writer);
  std::vector<std::unique_lock<CallMutex>> call_locks;
  call_locks.reserve(writers.size());
  for (const auto& writer : writers) call_locks.emplace_back(writer->calls());
  Resumption resumption;
  const auto change = [&](Edit& edit, const Snapshot& snapshot) {
    edit.root.generation_id = Random::entropy();
    for (WriterSlot& slot : edit.root.writers) slot.heap_floor = slot.heap_end = 0;
    resumption = replace(edit, snapshot);
  };
  store.writer.commit(change, Writer::Access::exclusive, [&]() UNCHECKED_LOCKS {
    store.writer.set_cut_on_resume(resumption.cut_open_episodes);
    if (resumption.seeds) store.sampling.seeds.move_to(*resumption.seeds);
    for (const auto& writer : writers) writer->forget_failure();
  });
}

// Gives `consume` the trainer's state that was saved with the checkpoint, a chunk at a time.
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

}  // namespace

Checkpoint describe(const CheckpointRecord& record) {
  return {record.name,
          record.version.steps(),
          record.time,
          record.state_bytes.value_or(0),
          record.state_bytes.has_value(),
          record.serial};
}

std::vector<CheckpointRecord> list_checkpoints(Connection& store) {
  return store.readers.read([](ReadScope& scope) {
    return scope.snapshot().data().read_lmdb(
        [](const LmdbReader& reader) { return reader.checkpoints(reader.root()); });
  });
}

Checkpoint Store::checkpoint(const std::optional<std::string>& name, std::optional<ByteSpan> state,
                             bool replace) const {
  const auto connection = connection_of(*this);
  Connection& store = *connection;
  require(!name || (!name->empty() && name->size() <= kMaxNameBytes),
          "a checkpoint's name must have 1 to {} bytes", kMaxNameBytes);
  store.writer.check_writable();
  flush_siblings(store.writer);
  const Lock calls(store.writer.calls());
  store.writer.become_writer();
  store.writer.flush();
  const bool streams_cut = store.writer.cuts_stored_streams();
  CheckpointRecord record;
  store.writer.commit([&](Edit& edit, const Snapshot& snapshot) {
    if (name && !replace && edit.root.live.steps() == 0)
      refuse_to_empty(store.directory, checkpoints_of(edit, snapshot), *name);
    const Seeds::Position seeds = store.sampling.seeds.position();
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
  return describe(record);
}

Checkpoint Store::restore(const std::optional<std::string>& name, bool cut) const {
  const auto connection = connection_of(*this);
  Connection& store = *connection;
  store.writer.check_writable();
  CheckpointRecord record = pick_checkpoint(store.directory, list_checkpoints(store), name);
  replace_live(store, [&](Edit& edit, const Snapshot& snapshot) {
    const uint32_t slot = store.writer.slot_number();
    record = pick_checkpoint(store.directory, checkpoints_of(edit, snapshot), name);
    Root& root = edit.root;
    root.live = record.version;
    if (root.live.steps() > root.capacity.value_or(UINT64_MAX)) root.capacity = record.capacity;
    // This handle takes over the streams of the handle that made the checkpoint.
    for (StreamsRef& ref : root.live.streams)
      ref.slot = ref.slot == record.slot ? slot : ref.slot == slot ? record.slot : ref.slot;
    return Resumption{cut || record.streams_cut, Seeds::Position{record.seed, record.draws}};
  });
  return describe(record);
}

std::vector<Checkpoint> Store::checkpoints() const {
  std::vector<Checkpoint> all;
  for (const CheckpointRecord& record : list_checkpoints(*connection_of(*this)))
    all.push_back(describe(record));
  return all;
}

void Store::state(const Checkpoint& checkpoint, std::span<std::byte> out) const {
  require(out.size() == checkpoint.state_bytes, "the state has {} bytes, but the buffer {}",
          checkpoint.state_bytes, out.size());
  try {
    read_state(Handle::of(*this).current_directory(), checkpoint, [&](ByteSpan chunk) {
      copy_bytes(out.data(), chunk);
      out = out.subspan(chunk.size());
    });
  } catch (const CorruptError& error) {
    fail_damaged(path(), error.what());
  }
}

void Store::drop_checkpoint(const std::string& name) const {
  const auto connection = connection_of(*this);
  Connection& store = *connection;
  store.writer.check_writable();
  pick_checkpoint(store.directory, list_checkpoints(store), name);
  const Lock calls(store.writer.calls());
  store.writer.commit([&](Edit& edit, const Snapshot& snapshot) {
    edit.root.checkpoints.remove(
        pick_checkpoint(store.directory, checkpoints_of(edit, snapshot), name).serial);
  });
}

void Store::clear(bool checkpoints) const {
  const auto connection = connection_of(*this);
  Connection& store = *connection;
  store.writer.check_writable();
  replace_live(store, [&](Edit& edit, const Snapshot& snapshot) {
    edit.root.generation_id = new_generation_for_clear();
    Version empty;
    empty.added = edit.root.live.added + snapshot.uncommitted_steps();
    empty.largest_priority = store.priorities.largest(snapshot.committed());
    empty.changes.late_fields = edit.root.live.changes.late_fields;
    edit.root.live = std::move(empty);
    if (checkpoints) edit.root.checkpoints = {};
    return Resumption{};
  });
}

}  // namespace replaydb
