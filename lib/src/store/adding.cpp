#include <numeric>

#include "base/warn.h"
#include "schema/infer.h"
#include "store/engine.h"

namespace replaydb {
namespace {

void check_stream(int64_t stream) {
  require(stream >= 0 && stream <= UINT32_MAX, "stream must be from 0 to {}, got {}", UINT32_MAX, stream);
}

bool skipped(const Additions& additions, size_t step) {
  return !additions.skip.empty() && additions.skip[step];
}

void check_per_step(const Additions& additions, size_t count) {
  const auto check_size = [&](const char* name, size_t size) {
    require(size == 0 || size == count, "{} has {} entries, but there are {} steps", name, size, count);
  };
  check_size("streams", additions.streams.size());
  check_size("skip", additions.skip.size());
  if (additions.priorities.size() != 1) check_size("priority", additions.priorities.size());
  if (additions.stream) check_stream(*additions.stream);
  for (const int64_t stream : additions.streams) check_stream(stream);
}

}  // namespace

void Engine::check_writable() const {
  if (options.mode == Mode::read) {
    fail<ReadOnlyError>("store {} was opened with mode \"r\"; mode \"a\" can change it",
                        quote(catalog.directory().native()));
  }
}

// Returns the schema that the store must take first, if the steps define or extend it.
std::unique_ptr<Schema> Engine::validate(const Schema& stored, const Additions& additions, size_t count) {
  std::unique_ptr<Schema> changed;
  if (!stored.complete()) {
    changed = std::make_unique<Schema>(
        infer_schema(all_declarations(stored, options.fields), additions.values, additions.several));
  }
  const Schema& schema = changed ? *changed : stored;
  converter_.bind(schema, additions.values, additions.several);
  if (changed) check_budget(options, schema.stored_step_bytes, schema.scratch_bytes);
  for (size_t step = 0; converter_.may_fail() && step < count; ++step) {
    if (!skipped(additions, step)) converter_.check(step);
    if (step % 4096 == 4095) check_interrupt();  // several steps are checked without `mutex`
  }
  check_budget(options, schema.stored_step_bytes + converter_.largest_variable_bytes(), schema.scratch_bytes);
  const auto revealed = [&](const Leaf& leaf) { return leaf.hidden && converter_.brings(leaf.index); };
  if (std::ranges::any_of(schema.leaves, revealed)) {
    SchemaRecord record = schema;
    for (Leaf& leaf : record.leaves) leaf.hidden &= !revealed(leaf);
    changed = std::make_unique<Schema>(std::move(record));
  }
  return changed;
}

void Engine::add(const Additions& additions) {
  check_writable();
  const size_t count = additions.several ? count_steps(additions.values) : 1;
  require(count <= kMaxCallSteps, "one call may add {} steps, got {}; add them in several calls",
          kMaxCallSteps, count);
  check_per_step(additions, count);
  uint64_t counted = 0;
  try {
    add_counted(additions, count, counted);
  } catch (...) {
    if (counted > 0) uncount({.inserted = counted});
    throw;
  }
}

void Engine::add_counted(const Additions& additions, size_t count, uint64_t& counted) {
  const size_t adding = count - std::ranges::count(additions.skip, true);
  for (bool admitted = !options.limiter;;) {
    std::unique_lock writing(writing_);
    Lock lock(mutex);
    begin_call();
    if (!additions.priorities.empty()) priorities.check(additions.priorities);
    const std::shared_ptr<const Schema> schema = catalog.schema();
    if (adding == 0 && (count == 0 || !schema->complete())) return;
    if (additions.several) lock.unlock();
    const std::unique_ptr<Schema> changed = validate(*schema, additions, count);
    if (adding == 0) return;
    if (const auto warning = converter_.rounding.take_warning(options.fields)) {
      if (lock) lock.unlock();
      writing.unlock();
      warn(*warning);
      continue;
    }
    if (!lock) lock.lock();
    if (changed || appender_.reservation().used_up()) {
      lock.unlock();
      prepare_to_append(schema, changed.get());
      continue;
    }
    if (!std::exchange(admitted, true)) {
      lock.unlock();
      writing.unlock();
      counted = admit_inserts(adding);
      continue;
    }
    wait_for_room(lock, backlog_limit());
    return append_all(lock, additions, count, counted);
  }
}

void Engine::prepare_to_append(const std::shared_ptr<const Schema>& replaces, const Schema* schema) {
  Reservation reserved;
  change(
      [&](Edit& edit) {
        reserved = appender_.reservation().renewed(edit.root);
        // Otherwise another writer was first, and the steps are checked against its schema.
        if (schema == nullptr || catalog.schema() != replaces) return;
        edit.put_schema(encode_record<SchemaRecord>(*schema));
      },
      false, [&] { appender_.reserve(reserved); });
}

void Engine::resume_streams() {
  if (!resume_streams_) return;
  try {
    appender_.resume(slot_->number, cut_on_resume_);
  } catch (const CorruptError& error) {
    report_damage(error);
  }
  resume_streams_ = false;
  cut_on_resume_ = true;
}

void Engine::append_all(Lock& lock, const Additions& additions, size_t count, uint64_t& counted) {
  resume_streams();
  std::vector<int64_t> by_row(additions.stream || !additions.streams.empty() ? 0 : count);
  std::iota(by_row.begin(), by_row.end(), 0);
  const auto streams = additions.stream ? std::span(&*additions.stream, 1)
                       : by_row.empty() ? additions.streams
                                        : by_row;
  appender_.make_room_for(streams);
  const double now = unix_seconds();
  const uint64_t first_draft = appender_.newest_draft();
  for (uint64_t step = 0, draft = first_draft; step < count; ++step) {
    if (skipped(additions, step)) continue;
    if (appender_.reservation().used_up()) {
      lock.unlock();
      prepare_to_append(nullptr, nullptr);
      lock.lock();
    } else if (std::exchange(draft, appender_.newest_draft()) != draft) {
      // A long call lets the committer in. It waits only far past the limit, so that most calls add all or
      // nothing.
      work_.notify_one();
      lock.unlock();
      if (step > 0) check_interrupt();
      lock.lock();
      wait_for_room(lock, backlog_limit() + backlog_limit() / 2);
    }
    std::optional<float> mass;
    if (!additions.priorities.empty()) {
      const double priority = additions.priorities[additions.priorities.size() == 1 ? 0 : step];
      priorities.raise_largest(priority);
      mass = priorities.mass(priority);
    } else if (priorities.settings()) {
      mass = priorities.mass_of_largest();
    }
    appender_.append(converter_.convert(step), streams[additions.stream ? 0 : step], mass, now);
    bump(index.activity.added, 1);
    counted -= counted > 0 ? 1 : 0;
    note_change();
  }
  index.publish(locks_);
  if (appender_.newest_draft() != first_draft) work_.notify_one();
}

void Engine::end_episode(std::optional<int64_t> stream) {
  check_writable();
  if (stream) check_stream(*stream);
  const std::lock_guard writing(writing_);
  if (read([&] { return !slot_ && catalog.size() == 0 && catalog.version().streams.empty(); })) return;
  become_writer();
  read([&] {
    resume_streams();
    appender_.end_episode(stream);
    note_change();
  });
}

size_t Engine::update_priorities(std::span<const int64_t> ids, std::span<const double> values) {
  check_writable();
  const std::lock_guard writing(writing_);
  read([&] { priorities.check(values); });
  if (ids.empty()) return 0;
  become_writer();
  constexpr size_t kChunk = 16384;
  size_t applied = 0;
  std::vector<RowRef> places;
  std::vector<Priorities::Update> updates;
  updates.reserve(std::min(ids.size(), kChunk));
  for (size_t first = 0; first < ids.size(); first += kChunk, applied += updates.size()) {
    {
      Lock lock(mutex);
      wait_for_room(lock, std::min(backlog_limit(), 4 * kUpdateBytesPerCommit));
    }
    read([&] {
      updates.clear();
      double largest = 0;
      const uint64_t begin_seq = catalog.begin_seq();
      // Apart from the powers below, so that the CPU overlaps the lookups.
      places.resize(std::min(kChunk, ids.size() - first));
      for (size_t i = 0; i < places.size(); ++i) places[i] = rows.find(ids[first + i]);
      for (size_t i = 0; i < places.size(); ++i) {
        if (!places[i] || places[i].seq() < begin_seq) continue;
        updates.push_back({places[i].seq(), priorities.mass(values[first + i])});
        largest = std::max(largest, values[first + i]);
      }
      priorities.update(updates);
      priorities.raise_largest(largest);
      note_change();
      if (crowded()) work_.notify_one();
    });
  }
  return applied;
}

}  // namespace replaydb
