// The Store's calls that open and close it, add steps, and find episodes. Its other calls are in
// checkpoints.cpp, editing.cpp, reading.cpp, stats.cpp and view.cpp, and it inherits the draws, update() and
// update_priorities() from Sampler (sampling/sampler.cpp), which views and mixes have too.

#include "replaydb/store.h"

#include "api/handle.h"
#include "api/reading.h"
#include "lmdb/directory.h"
#include "sampling/episode_search.h"
#include "write/all_writers.h"

namespace replaydb {
namespace {

auto read_from(const Store& store, auto&& body) { return connection_of(store)->readers.read(body); }

std::vector<int64_t> add_several(const Store& store, const AddRequest& request) {
  const auto connection = connection_of(store);
  connection->writer.check_writable();
  std::vector<int64_t> ids(request.checked_count(), -1);
  connection->writer.add(request, ids);
  return ids;
}

}  // namespace

std::string_view version() { return REPLAYDB_VERSION; }
void flush_all() { flush_all_writers(); }

Store Store::open(const Path& path, const Options& options) {
  return Store(std::make_shared<Handle>(absolute_directory(path), options));
}

int64_t Store::add(std::span<const Value> step, const AddOptions& options) const {
  const AddRequest request{.values = step,
                           .stream = options.stream,
                           .priorities = options.priorities,
                           .is_first = options.is_first};
  int64_t id = -1;
  connection_of(*this)->writer.add(request, {&id, request.checked_count()});
  return id;
}

std::vector<int64_t> Store::add_batch(std::span<const Value> steps, const AddBatchOptions& options) const {
  return add_several(*this, {steps, true, {}, options.streams, options.skip, options.priorities});
}

std::vector<int64_t> Store::extend(std::span<const Value> steps, const AddOptions& options) const {
  return add_several(*this, {.values = steps,
                             .several = true,
                             .stream = options.streams.empty() ? std::optional(options.stream) : std::nullopt,
                             .streams = options.streams,
                             .priorities = options.priorities,
                             .is_first = options.is_first});
}

void Store::end_episode(std::optional<int64_t> stream) const {
  connection_of(*this)->writer.end_episode(stream);
}
void Store::flush() const { connection_of(*this)->writer.flush(); }

std::optional<Episode> Store::next_episode(const std::optional<Episode>& previous) const {
  EpisodeCursor cursor(previous);
  return read_from(*this, [&](ReadScope& scope) { return cursor.next(scope.rows()); });
}

Episode Store::episode_of(int64_t id) const {
  return read_from(*this, [&](ReadScope& scope) {
    find_or_fail(scope, id);
    return find_episodes(scope.rows(), {.ids = std::vector{id}}).front();
  });
}

std::vector<int64_t> Store::episode_ids(int64_t id, uint64_t count) const {
  return read_from(*this, [&](ReadScope& scope) {
    std::vector<int64_t> ids;
    walk_episode(scope.rows(), find_or_fail(scope, id), count,
                 [&](const RowRef&, const RowHeader& header) { ids.push_back(header.id); });
    return ids;
  });
}

std::vector<int64_t> Store::episode_ids(const Episode& episode) const {
  return read_from(*this, [&](ReadScope& scope) {
    Rows& rows = scope.rows();
    std::vector<int64_t> ids;
    const RowRef last = rows.find_live(episode.last_id);
    if (!last) return ids;
    const RowRef first = rows.find_live(episode.first_id);
    walk_episode(rows, first ? first : first_of_episode(rows, last), episode.length,
                 [&](const RowRef& place, const RowHeader& header) {
                   if (place.seq() <= last.seq()) ids.push_back(header.id);
                 });
    return ids;
  });
}

std::vector<double> Store::priorities(std::span<const int64_t> ids) const {
  check_id_tags(ids);
  const auto connection = connection_of(*this);
  return connection->readers.read([&](ReadScope& scope) {
    const PriorityScale scale = connection->priorities.check(scope.snapshot().committed(), {});
    return scope.with_priorities([&](const Priorities::Access& access) {
      const MassTree& tree = access.tree();
      std::vector<double> values;
      for (const int64_t id : ids) {
        const RowRef place = scope.rows().find_live(id);
        values.push_back(place ? scale.priority(tree.at(place.seq())) : NAN);
      }
      return values;
    });
  });
}

void Store::wait(uint64_t min_size, std::optional<double> timeout) const {
  require(!timeout || *timeout >= 0, "timeout must not be negative, got {}", timeout.value_or(0));
  require(min_size <= capacity().value_or(UINT64_MAX), "min_size {} is above the capacity, {}", min_size,
          capacity().value_or(0));
  if (!poll_until([&] { return size() >= min_size; }, timeout.value_or(kForever))) {
    fail<TimeoutError>("store {} has {} steps after {} s, not {}", quote(path().native()), size(), *timeout,
                       min_size);
  }
}

std::vector<Field> Store::fields() const { return source()->fields(); }

std::optional<uint64_t> Store::capacity() const {
  return connection_of(*this)->readers.committed()->capacity();
}

const Path& Store::path() const { return Handle::of(*this).directory(); }
Options Store::options_for_worker() const { return Handle::of(*this).options_for_worker(); }
void Store::close(bool discard) const { Handle::of(*this).close(discard); }
bool Store::closed() const { return Handle::of(*this).closed(); }

}  // namespace replaydb
