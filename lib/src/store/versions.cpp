#include <fcntl.h>

#include "storage/audit.h"
#include "store/engine.h"
#include "write/eviction.h"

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

void name_checkpoint(Edit& edit, CheckpointRecord& record, const std::vector<CheckpointRecord>& earlier) {
  while (!record.named &&
         (record.name.empty() || std::ranges::count(earlier, record.name, &CheckpointRecord::name) > 0)) {
    record.name = fmt::format("auto-{}", ++edit.root.unnamed_checkpoints);
  }
  size_t unnamed = record.named ? 0 : 1;
  for (auto old = earlier.rbegin(); old != earlier.rend(); ++old) {
    if (old->name == record.name || (!old->named && ++unnamed > kUnnamedKept))
      edit.root.checkpoints.remove(old->serial);
  }
}

}  // namespace

Checkpoint describe(const CheckpointRecord& record) {
  return {record.name,
          record.version.end_seq - record.version.begin_seq,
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

std::vector<CheckpointRecord> Engine::checkpoints() {
  return read([&] {
    return read_lmdb(catalog.file(),
                     [](const LmdbReader& reader) { return reader.checkpoints(reader.root()); });
  });
}

CheckpointRecord Engine::checkpoint(const std::optional<std::string>& name, std::optional<ByteSpan> state) {
  require(!name || (!name->empty() && name->size() <= kMaxNameBytes),
          "a checkpoint's name must have 1 to {} bytes", kMaxNameBytes);
  check_writable();
  for (const auto& sibling : siblings()) sibling->flush_quietly(kForever);
  const std::lock_guard writing(writing_);
  become_writer();
  flush();
  CheckpointRecord record;
  change([&](Edit& edit) {
    record = {.name = name.value_or(""),
              .named = name.has_value(),
              .time = unix_seconds(),
              .capacity = edit.root.capacity,
              .version = edit.root.live,
              .slot = slot_->number};
    {
      const std::lock_guard lock(mutex);
      record.seed = seed;
      record.draws = draws;
      record.streams_cut = resume_streams_ && cut_on_resume_;
    }
    if (state) record.state_bytes = state->size();
    for (size_t at = 0; state && at < state->size(); at += kStateChunkBytes) {
      check_interrupt();
      const ByteSpan chunk = state->subspan(at, std::min(kStateChunkBytes, state->size() - at));
      edit.put_state(record, Bytes(chunk.begin(), chunk.end()));
    }
    name_checkpoint(edit, record, LmdbReader(catalog.file()).checkpoints(edit.root));
    edit.put_checkpoint(record);
  });
  return record;
}

// Other handles of this process may not add meanwhile. What any of them has not committed is dropped with the
// rest.
void Engine::replace_live(const Change& body, const std::function<void()>& committed) {
  check_writable();
  std::vector<Engine*> engines = {this};
  const auto others = siblings();
  for (const auto& sibling : others) engines.push_back(sibling.get());
  std::ranges::sort(engines);
  std::vector<std::unique_lock<CallMutex>> quiet;
  quiet.reserve(2 * engines.size());
  for (Engine* engine : engines) quiet.emplace_back(engine->writing_);
  for (const auto& sibling : others) {
    ++sibling->changes_waiting_;
    const Uninterruptible brief;
    quiet.emplace_back(sibling->committing_);
    --sibling->changes_waiting_;
  }
  const auto discard = [](Engine& engine) {
    engine.appender_.discard_drafts();
    engine.priorities.pending.clear();
    engine.failure_ = nullptr;
    engine.polled_at_ = 0;
  };
  change(
      [&](Edit& edit) {
        edit.root.epoch = Random::entropy();
        for (WriterSlot& slot : edit.root.writers) slot.heap_floor = slot.heap_end = 0;
        body(edit);
      },
      true,
      [&] {
        discard(*this);
        cut_on_resume_ = true;
        if (committed) committed();
      });
  for (const auto& sibling : others) {
    const std::lock_guard lock(sibling->mutex);
    discard(*sibling);
    if (!sibling->options.checkpoint) sibling->epoch = 0;
    sibling->resume_streams_ = true;
  }
}

CheckpointRecord Engine::restore(const std::optional<std::string>& name, bool cut) {
  check_writable();
  CheckpointRecord record = pick_checkpoint(catalog.directory(), checkpoints(), name);
  replace_live(
      [&](Edit& edit) {
        record =
            pick_checkpoint(catalog.directory(), LmdbReader(catalog.file()).checkpoints(edit.root), name);
        Root& root = edit.root;
        root.live = record.version;
        if (root.live.end_seq - root.live.begin_seq > root.capacity.value_or(UINT64_MAX))
          root.capacity = record.capacity;
        // This handle takes over the streams of the one that made the checkpoint.
        for (StreamsRef& ref : root.live.streams) {
          ref.slot = ref.slot == record.slot     ? slot_->number
                     : ref.slot == slot_->number ? record.slot
                                                 : ref.slot;
        }
      },
      [&] {
        seed = record.seed;
        draws = record.draws;
        cut_on_resume_ = cut || record.streams_cut;
      });
  return record;
}

void Engine::drop_checkpoint(const std::string& name) {
  check_writable();
  pick_checkpoint(catalog.directory(), checkpoints(), name);
  const std::lock_guard writing(writing_);
  change([&](Edit& edit) {
    edit.root.checkpoints.remove(
        pick_checkpoint(catalog.directory(), LmdbReader(catalog.file()).checkpoints(edit.root), name).serial);
  });
}

void Engine::clear(bool with_checkpoints) {
  replace_live([&](Edit& edit) {
    const std::lock_guard lock(mutex);
    Version empty;
    empty.added = edit.root.live.added + catalog.end_seq() - catalog.version().end_seq;
    empty.largest_priority = priorities.largest();
    edit.root.live = std::move(empty);
    if (with_checkpoints) edit.root.checkpoints = {};
  });
}

void Engine::resize(uint64_t capacity) {
  require(capacity >= 1, "capacity must be at least 1, got 0");
  check_writable();
  for (const auto& sibling : siblings()) sibling->flush_quietly(kForever);
  const std::lock_guard writing(writing_);
  flush();
  change([&](Edit& edit) {
    edit.root.capacity = capacity;
    evict(edit.root, catalog.entries());
  });
}

}  // namespace replaydb
