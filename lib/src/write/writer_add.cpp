#include "write/writer.h"

// The Writer's way from a call of add() to the Appender.
namespace replaydb {

void Writer::add(const AddRequest& request, std::span<int64_t> ids) {
  check_writable();
  Adding adding{request, ids};
  try {
    while (try_add(adding) == Outcome::must_be_admitted) admit(adding);
  } catch (...) {
    if (adding.counted > 0) parts_.limiter->uncount({.inserted = adding.counted});
    throw;
  }
}

void Writer::add_encoded(const AddRequest& request, const EncodedSteps& steps) {
  std::vector<int64_t> ids(request.streams.size());
  Adding adding{.request = request, .ids = ids, .encoded = &steps};
  const Lock calls(calls_);
  if (!has_reserved_) reserve(nullptr, nullptr);
  const StateRef state = parts_.readers.committed();
  if (!request.priorities.empty()) parts_.priorities.check(*state, request.priorities);
  wait_for_room(parts_.budget.backlog_limit());
  append(adding, *state);
}

uint64_t Writer::position_of(uint64_t sender) {
  const Lock lock(mutex_);
  return appender_.position_of(sender);
}

Writer::Outcome Writer::try_add(Adding& adding) {
  const Lock calls(calls_);
  const StateRef state = ensure_schema(adding);
  if (!state) return Outcome::done;
  if (parts_.limiter != nullptr && !adding.admitted) return Outcome::must_be_admitted;
  wait_for_room(parts_.budget.backlog_limit());
  append(adding, *state);
  return Outcome::done;
}

// Returns a state whose schema takes the steps, or null if there is nothing to add.
StateRef Writer::ensure_schema(Adding& adding) {
  const AddRequest& request = adding.request;
  for (;;) {
    StateRef state = parts_.readers.committed();
    if (!request.priorities.empty()) parts_.priorities.check(*state, request.priorities);
    if (adding.kept == 0 && (adding.count == 0 || !state->schema->complete())) return nullptr;
    const auto changed = validate(request, adding.count, *state->schema, parts_.options, converter_);
    if (adding.kept == 0) return nullptr;
    if (!changed && has_reserved_) return state;
    reserve(state->schema, changed.get());
  }
}

void Writer::admit(Adding& adding) {
  // Samplers wait for min_size committed steps, so a writer that waits for them must commit first.
  const uint64_t min_size = parts_.limiter->min_size();
  SnapshotRef snapshot = parts_.readers.snapshot();
  const bool hidden = snapshot->version().steps() < min_size && snapshot->size() >= min_size;
  snapshot.reset();
  if (hidden) flush();
  adding.counted = parts_.limiter->admit_inserts(adding.kept);
  adding.admitted = true;
}

// Takes more ids and addresses if it needs them, and stores `schema` if there is one.
void Writer::reserve(const std::shared_ptr<const Schema>& replaces, const Schema* schema) {
  Lock lock(mutex_);
  const Reservation before = appender_.reservation();
  lock.unlock();
  Reservation renewed;
  change([&](Edit& edit, const Snapshot& snapshot) {
    renewed = before.renewed(edit.root);
    // Otherwise another writer was first, and the steps are checked against its schema.
    if (schema != nullptr && snapshot.schema() == replaces) edit.change_schema(*replaces, *schema);
  });
  lock.lock();
  appender_.reserve(renewed);
  has_reserved_ = true;
  parts_.budget.set_aside_for_writing(parts_.contents.current().committed()->schema->stored_step_bytes);
}

bool Writer::cuts_stored_streams() {
  return cut_on_resume_ && resumed_generation_ != parts_.readers.committed()->generation;
}

void Writer::resume_streams(uint64_t generation) {
  if (resumed_generation_ == generation) return;
  const bool cut = cut_on_resume_;
  StoredStreams streams = parts_.readers.read([&](ReadScope& scope) {
    const Snapshot& snapshot = scope.snapshot();
    generation = snapshot.generation();
    const StreamsWanted wanted{editor_.slot().number,
                               Appender::most_streams(*snapshot.schema(), parts_.budget), cut};
    StoredStreams stored = snapshot.data().read_lmdb(
        [&](const LmdbReader& reader) { return read_streams(reader, snapshot.version(), wanted); });
    Appender::require_room(stored.open, *snapshot.schema(), parts_.budget);
    for (StreamState& state : stored.states) {
      if (!scope.rows().find_live(state.last_id)) state.last_id = kNoId;
    }
    return stored;
  });
  const Lock lock(mutex_);
  appender_.resume(generation, std::move(streams));
  resumed_generation_ = generation;
  cut_on_resume_ = true;
}

std::optional<float> Writer::note_priorities(const Adding& adding, const CommittedState& state) {
  const auto scale = parts_.priorities.scale(state);
  if (!scale) return {};
  if (adding.request.priorities.empty()) {
    const double largest = parts_.priorities.largest(state);
    if (mass_of_largest_.first != largest) mass_of_largest_ = {largest, scale->mass(largest)};
    return mass_of_largest_.second;
  }
  double largest = 0;
  for (size_t step = 0; step < adding.count; ++step)
    largest = std::max(largest, adding.request.skips(step) ? 0 : adding.request.priority_of(step));
  parts_.priorities.raise_largest(state, largest);
  return {};
}

void Writer::append(Adding& adding, const CommittedState& state) {
  resume_streams(state.generation);
  adding.unix_time = unix_seconds();
  for (;;) {
    const Pause pause = append_run(adding, state);
    if (pause != Pause::none) parts_.committer.wake();
    if (adding.next_step == adding.count) break;
    if (pause == Pause::reservation_used_up) reserve(nullptr, nullptr);
    check_interrupt();
    // It waits only far past the limit, so that most calls add all or nothing.
    wait_for_room(parts_.budget.backlog_limit() + parts_.budget.backlog_limit() / 2);
  }
  parts_.index.publish(parts_.locks);
}

// The steps of one run become visible at once, also those before a failure.
Writer::Pause Writer::append_run(Adding& adding, const CommittedState& state) {
  const AddRequest& request = adding.request;
  const auto scale = parts_.priorities.scale(state);
  const Lock lock(mutex_);
  if (adding.next_step == 0) {
    appender_.use_schema(state.schema);
    appender_.make_room_for(request.stream ? 1 : adding.count,
                            [&](size_t i) { return request.stream_of(i); });
    adding.usual_mass = note_priorities(adding, state);
  }
  // A seal that follows from this waits for the mutex, and so has the steps.
  parts_.committer.note_change();
  const uint64_t sealed = appender_.buffers_sealed();
  Pause pause = Pause::none;
  try {
    for (size_t& step = adding.next_step; step < adding.count && pause == Pause::none; ++step) {
      if (request.skips(step)) continue;
      if (appender_.reservation().used_up()) {
        pause = Pause::reservation_used_up;
        break;
      }
      const auto mass =
          request.priorities.empty() ? adding.usual_mass : scale->mass(request.priority_of(step));
      const Appender::Arrival arrival{request.stream_of(step), mass, adding.unix_time,
                                      !request.is_first.empty() && request.is_first[step]};
      adding.ids[step] = static_cast<int64_t>(adding.encoded != nullptr
                                                  ? appender_.append((*adding.encoded)(step), arrival)
                                                  : appender_.append(converter_.convert(step), arrival));
      adding.counted -= adding.counted > 0 ? 1 : 0;
      bump(parts_.index.activity.added, 1);
      if (appender_.buffers_sealed() != sealed) pause = Pause::buffer_sealed;
    }
  } catch (...) {
    appender_.publish();
    throw;
  }
  appender_.publish();
  return pause;
}

void Writer::end_episode(std::optional<int64_t> stream) {
  check_writable();
  if (stream) check_stream(*stream);
  const Lock calls(calls_);
  if (const SnapshotRef snapshot = parts_.readers.snapshot();
      !claimed_ && snapshot->size() == 0 && snapshot->version().streams.empty())
    return;
  become_writer();
  resume_streams(parts_.readers.committed()->generation);
  Lock lock(mutex_);
  appender_.end_episode(stream);
  lock.unlock();
  parts_.committer.note_change();
}

bool Writer::has_cut(const Snapshot& snapshot, const RowHeader& last) {
  const Lock lock(mutex_);
  return appender_.generation() == snapshot.generation() && appender_.has_cut(last);
}

}  // namespace replaydb
