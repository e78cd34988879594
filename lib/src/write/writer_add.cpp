#include "write/writer.h"

// The Writer's path from a call of add() to the Appender.
namespace replaydb {

void Writer::add(const AddRequest& request, std::span<int64_t> ids) {
  check_writable();
  AddProgress adding{request, ids};
  try {
    while (!try_add(adding)) wait_for_limiter(adding);
  } catch (...) {
    if (adding.counted > 0) limiter_->uncount({.inserted = adding.counted});
    throw;
  }
}

void Writer::add_encoded(const AddRequest& request, const EncodedSteps& steps) {
  std::vector<int64_t> ids(request.streams.size());
  AddProgress adding{.request = request, .ids = ids, .encoded = &steps};
  const Lock calls(calls_);
  if (!has_reserved_) reserve(nullptr, nullptr);
  const StateRef state = fresh_state();
  if (!request.priorities.empty()) priorities_.check(*state, request.priorities);
  committer_.wait_for_room(budget_.backlog_limit());
  append(adding, *state);
}

uint64_t Writer::position_of(uint64_t sender) {
  const Lock lock(appender_mutex_);
  return appender_.position_of(sender);
}

// Returns false if the limiter must admit the call first. The caller waits for the limiter without `calls_`,
// and so must then start again.
bool Writer::try_add(AddProgress& adding) {
  const Lock calls(calls_);
  const StateRef state = ensure_schema(adding);
  if (!state) return true;
  if (limiter_ != nullptr && !adding.admitted) return false;
  committer_.wait_for_room(budget_.backlog_limit());
  append(adding, *state);
  return true;
}

// Returns a state whose schema accepts the steps, or null if there is nothing to add.
StateRef Writer::ensure_schema(AddProgress& adding) {
  const AddRequest& request = adding.request;
  for (;;) {
    StateRef state = fresh_state();
    if (!request.priorities.empty()) priorities_.check(*state, request.priorities);
    if (adding.kept == 0 && (adding.count == 0 || !state->schema->complete())) return nullptr;
    const auto changed = validate(request, adding.count, *state->schema, resources_.options, converter_);
    if (adding.kept == 0) return nullptr;
    if (!changed && has_reserved_) return state;
    reserve(state->schema, changed.get());
  }
}

void Writer::wait_for_limiter(AddProgress& adding) {
  // Samplers wait for min_size committed steps, so a writer must commit before it waits for the samplers.
  const uint64_t min_size = limiter_->min_size();
  SnapshotRef snapshot = fresh_snapshot();
  const bool hidden = snapshot->version().steps() < min_size && snapshot->size() >= min_size;
  snapshot.reset();
  if (hidden) flush();
  adding.counted = limiter_->admit_inserts(adding.kept);
  adding.admitted = true;
}

// Reserves more ids and addresses if needed. If `schema` is not null, it takes the place of `replaces` in the
// same commit.
void Writer::reserve(const std::shared_ptr<const Schema>& replaces, const Schema* schema) {
  Lock lock(appender_mutex_);
  const Reservation before = appender_.reservation();
  lock.unlock();
  Reservation renewed;
  commit([&](Edit& edit, const Snapshot& snapshot) {
    renewed = before.renewed(edit.root);
    // If another writer has changed the schema first, the caller checks the steps against that writer's
    // schema.
    if (schema != nullptr && snapshot.schema() == replaces) edit.change_schema(*replaces, *schema);
  });
  lock.lock();
  appender_.reserve(renewed);
  has_reserved_ = true;
  budget_.set_aside_for_writing(snapshots_.committed()->schema->stored_step_bytes);
}

bool Writer::cuts_stored_streams() {
  return cut_on_resume_ && resumed_generation_ != fresh_state()->generation;
}

void Writer::resume_streams(uint64_t generation) {
  if (resumed_generation_ == generation) return;
  const bool cut = cut_on_resume_;
  StoredStreams streams = read([&](Rows& rows) {
    const Snapshot& snapshot = rows.snapshot();
    generation = snapshot.generation();
    const StreamsWanted wanted{committer_.slot().number, Appender::most_streams(*snapshot.schema(), budget_),
                               cut};
    StoredStreams stored = snapshot.data().read_lmdb(
        [&](const LmdbReader& reader) { return read_streams(reader, snapshot.version(), wanted); });
    Appender::require_room(stored.open, *snapshot.schema(), budget_);
    for (StreamState& state : stored.states) {
      if (!rows.find_live(state.last_id)) state.last_id = kNoId;
    }
    return stored;
  });
  const Lock lock(appender_mutex_);
  appender_.resume(generation, std::move(streams));
  resumed_generation_ = generation;
  cut_on_resume_ = true;
}

// Raises the largest priority to the request's. If the request has no priorities but the store does, returns
// the mass that its steps get.
std::optional<float> Writer::note_priorities(const AddProgress& adding, const CommittedState& state) {
  const auto scale = priorities_.scale(state);
  if (!scale) return {};
  if (adding.request.priorities.empty()) {
    const double largest = priorities_.largest(state);
    if (mass_of_largest_.first != largest) mass_of_largest_ = {largest, scale->mass(largest)};
    return mass_of_largest_.second;
  }
  double largest = 0;
  for (size_t step = 0; step < adding.count; ++step)
    largest = std::max(largest, adding.request.skips(step) ? 0 : adding.request.priority_of(step));
  priorities_.raise_largest(state, largest);
  return {};
}

void Writer::append(AddProgress& adding, const CommittedState& state) {
  resume_streams(state.generation);
  adding.ticks = RowHeader::ticks_at(unix_seconds());
  for (;;) {
    const Pause pause = append_run(adding, state);
    if (pause != Pause::none) committer_.wake();
    if (adding.next_step == adding.count) break;
    if (pause == Pause::reservation_used_up) reserve(nullptr, nullptr);
    check_interrupt();
    // Within a call, the wait begins only far past the limit, so that most calls add all their steps or none.
    committer_.wait_for_room(budget_.backlog_limit() + budget_.backlog_limit() / 2);
  }
  resources_.index.publish(resources_.locks);
}

// The steps of one run become visible together. After a failure, the steps before it still become visible.
Writer::Pause Writer::append_run(AddProgress& adding, const CommittedState& state) {
  const AddRequest& request = adding.request;
  const auto scale = priorities_.scale(state);
  const Lock lock(appender_mutex_);
  if (adding.next_step == 0) {
    appender_.use_schema(state.schema);
    appender_.make_room_for(request.stream ? 1 : adding.count,
                            [&](size_t i) { return request.stream_of(i); });
    adding.default_mass = note_priorities(adding, state);
  }
  // This starts the commit interval. The seal at its end takes the appender's mutex, and so cannot miss the
  // steps below.
  committer_.note_change();
  const uint64_t sealed = appender_.buffers_sealed();
  Pause pause = Pause::none;
  Appender::Arrival arrival{.mass = adding.default_mass, .ticks = adding.ticks};
  try {
    for (size_t& step = adding.next_step; step < adding.count && pause == Pause::none; ++step) {
      if (request.skips(step)) continue;
      if (appender_.reservation().used_up()) {
        pause = Pause::reservation_used_up;
        break;
      }
      arrival.stream = request.stream_of(step);
      arrival.begins_episode = !request.is_first.empty() && request.is_first[step];
      if (!request.priorities.empty()) arrival.mass = scale->mass(request.priority_of(step));
      adding.ids[step] = static_cast<int64_t>(adding.encoded != nullptr
                                                  ? appender_.append((*adding.encoded)(step), arrival)
                                                  : appender_.append(converter_.convert(step), arrival));
      adding.counted -= adding.counted > 0 ? 1 : 0;
      bump(resources_.index.activity.added, 1);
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
  if (const SnapshotRef snapshot = fresh_snapshot();
      !claimed_ && snapshot->size() == 0 && snapshot->version().streams.empty())
    return;
  become_writer();
  resume_streams(fresh_state()->generation);
  Lock lock(appender_mutex_);
  appender_.end_episode(stream);
  lock.unlock();
  committer_.note_change();
}

bool Writer::has_cut(const Snapshot& snapshot, const RowHeader& last) {
  const Lock lock(appender_mutex_);
  return appender_.generation() == snapshot.generation() && appender_.has_cut(last);
}

}  // namespace replaydb
