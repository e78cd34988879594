#include "api/adapters.h"

#include "api/handle.h"
#include "sampling/draw.h"
#include "write/stream_records.h"

namespace replaydb {

std::vector<int64_t> episode_steps(const Store& store, std::span<const int64_t> ids,
                                   std::span<const double> fractions, Goal goal, bool as_if_cut) {
  require(ids.size() == fractions.size(), "got {} ids but {} fractions", ids.size(), fractions.size());
  require(std::ranges::all_of(fractions, [](double fraction) { return fraction >= 0 && fraction < 1; }),
          "fractions must be in [0, 1)");
  const auto connection = connection_of(store);
  return connection->readers.read([&](ReadScope& scope) {
    Rows& rows = scope.rows();
    std::vector<int64_t> chosen(ids.size(), -1);
    EpisodeSeqs spare;
    scope.episodes().begin_snapshot();
    for (size_t i = 0; i < ids.size(); ++i) {
      const RowRef place = rows.find_live(ids[i]);
      if (!place) continue;
      const EpisodeSeqs& seqs = scope.episodes().episode_of(place, goal == Goal::episode, spare);
      const RowRef end = rows.at(seqs[seqs.size() - 1]);
      const RowHeader last = rows.header(end);
      if (!as_if_cut && !last.is_last && !rows.next(end, last) &&
          !connection->writer.has_cut(scope.snapshot(), last))
        continue;
      const uint64_t first =
          seqs.count_before(goal == Goal::episode ? scope.snapshot().begin_seq() : place.seq());
      const auto ahead = static_cast<uint64_t>(fractions[i] * static_cast<double>(seqs.size() - first));
      chosen[i] = goal == Goal::final ? last.id : rows.header(rows.at(seqs[first + ahead])).id;
    }
    return chosen;
  });
}

std::vector<std::pair<uint32_t, std::vector<int64_t>>> stream_tails(const Store& store, uint64_t count) {
  return connection_of(store)->readers.read([&](ReadScope& scope) {
    const Snapshot& snapshot = scope.snapshot();
    const StoredStreams streams = snapshot.data().read_lmdb([&](const LmdbReader& reader) {
      const bool of_checkpoint = static_cast<bool>(snapshot.committed().checkpoint);
      return read_streams(reader, snapshot.version(),
                          {.slot = 0, .most = UINT64_MAX, .cut = false, .of_checkpoint = of_checkpoint});
    });
    std::vector<std::pair<uint32_t, std::vector<int64_t>>> tails;
    for (const StreamState& state : streams.states) {
      RowRef place = scope.rows().find_live(state.last_id);
      if (!place) continue;
      std::vector<int64_t>& ids = tails.emplace_back(state.stream, std::vector<int64_t>()).second;
      while (place && ids.size() < count) {
        const RowHeader header = scope.rows().header(place);
        ids.push_back(header.id);
        place = scope.rows().find_live(header.previous);
      }
      std::ranges::reverse(ids);
    }
    return tails;
  });
}

uint64_t update_mark(const Store& store, std::string_view column) {
  return connection_of(store)->readers.read([&](ReadScope& scope) -> uint64_t {
    const Snapshot& snapshot = scope.snapshot();
    const int64_t index = snapshot.schema()->find(column);
    if (index < 0 || !snapshot.is_updated(snapshot.schema()->columns[index])) return 0;
    const Changes& changes = snapshot.version().changes;
    uint64_t mark = changes[Kind::journal].digest ^ changes[Kind::overlay].digest;
    for (const auto& [write_buffer, fill] : snapshot.write_buffers()) {
      if (fill.cells > 0)
        mark ^= hash64(bytes_of(std::array<uint64_t, 2>{write_buffer->origin().number, fill.cells}));
    }
    return mark;
  });
}

uint64_t store_id(const Store& store) { return connection_of(store)->readers.committed()->root.store_id; }

uint64_t steps_ever_added(const Store& store) {
  return connection_of(store)->readers.read([](ReadScope& scope) { return scope.snapshot().added(); });
}

Extent extent_of(const Store& store) {
  return connection_of(store)->readers.read([](ReadScope& scope) {
    const Snapshot& snapshot = scope.snapshot();
    Extent extent{snapshot.committed().capacity(), snapshot.size(), {}, snapshot.added()};
    if (extent.steps > 0)
      extent.newest_id =
          uint64_t{scope.rows().header(scope.rows().at(snapshot.live().seq_at(extent.steps - 1))).id};
    return extent;
  });
}

void raise_largest_priority(const Store& store, double priority) {
  const auto connection = connection_of(store);
  const StateRef state = connection->readers.committed();
  connection->priorities.check(*state, {&priority, 1});
  connection->priorities.raise_largest(*state, priority);
}

}  // namespace replaydb
