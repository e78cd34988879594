#include "api/adapters.h"

#include "api/handle.h"
#include "sampling/drawing.h"
#include "write/stream_records.h"

namespace replaydb {

std::vector<int64_t> episode_steps(const Store& store, std::span<const int64_t> ids,
                                   std::span<const double> fractions, Goal goal, bool as_if_cut) {
  require(ids.size() == fractions.size(), "got {} ids but {} fractions", ids.size(), fractions.size());
  require(std::ranges::all_of(fractions, [](double part) { return part >= 0 && part < 1; }),
          "fractions must be in [0, 1)");
  const auto open = Handle::of(store).connection();
  return open->readers.read([&](Reading& reading) {
    Rows& rows = reading.rows();
    std::vector<int64_t> chosen(ids.size(), -1);
    EpisodeSeqs spare;
    reading.episodes().begin_view();
    for (size_t i = 0; i < ids.size(); ++i) {
      const RowRef place = rows.find_live(ids[i]);
      if (!place) continue;
      const EpisodeSeqs& seqs = reading.episodes().episode_of(place, goal == Goal::episode, spare);
      const RowRef end = rows.at(seqs[seqs.size() - 1]);
      const RowHeader last = rows.header(end);
      if (!as_if_cut && !last.is_last && !rows.next(end, last) && !open->writer.has_cut(reading.view(), last))
        continue;
      const uint64_t first =
          seqs.count_before(goal == Goal::episode ? reading.view().begin_seq() : place.seq());
      const auto ahead = static_cast<uint64_t>(fractions[i] * static_cast<double>(seqs.size() - first));
      chosen[i] = goal == Goal::final ? last.id : rows.header(rows.at(seqs[first + ahead])).id;
    }
    return chosen;
  });
}

std::vector<std::pair<uint32_t, std::vector<int64_t>>> stream_tails(const Store& store, uint64_t count) {
  return Handle::of(store).connection()->readers.read([&](Reading& reading) {
    const ReadView& view = reading.view();
    const StoredStreams streams = view.data().read_lmdb([&](const LmdbReader& reader) {
      const bool of_checkpoint = static_cast<bool>(view.committed().checkpoint);
      return read_streams(reader, view.version(),
                          {.slot = 0, .most = UINT64_MAX, .cut = false, .of_checkpoint = of_checkpoint});
    });
    std::vector<std::pair<uint32_t, std::vector<int64_t>>> tails;
    for (const StreamState& state : streams.states) {
      RowRef place = reading.rows().find_live(state.last_id);
      if (!place) continue;
      std::vector<int64_t>& ids = tails.emplace_back(state.stream, std::vector<int64_t>()).second;
      while (place && ids.size() < count) {
        const RowHeader header = reading.rows().header(place);
        ids.push_back(header.id);
        place = reading.rows().find_live(header.previous);
      }
      std::ranges::reverse(ids);
    }
    return tails;
  });
}

uint64_t update_mark(const Store& store, std::string_view leaf) {
  return Handle::of(store).connection()->readers.read([&](Reading& reading) -> uint64_t {
    const ReadView& view = reading.view();
    const int64_t index = view.schema() ? view.schema()->find(leaf) : -1;
    if (index < 0 || !view.is_updated(view.schema()->leaves[index])) return 0;
    const Changes& changes = view.version().changes;
    uint64_t mark = changes[Kind::journal].digest ^ changes[Kind::sheet].digest;
    for (const auto& [draft, fill] : view.drafts()) {
      if (fill.cells > 0)
        mark ^= hash64(bytes_of(std::array<uint64_t, 2>{draft->origin().number, fill.cells}));
    }
    return mark;
  });
}

uint64_t steps_ever_added(const Store& store) {
  return Handle::of(store).connection()->readers.read(
      [](Reading& reading) { return reading.view().added(); });
}

Masses masses(const Store& store) {
  const auto open = Handle::of(store).connection();
  return open->readers.read([&](Reading& reading) { return total_masses(*open, reading); });
}

void raise_largest_priority(const Store& store, double priority) {
  const auto open = Handle::of(store).connection();
  const StateRef state = open->readers.committed();
  open->priorities.check(*state, {&priority, 1});
  open->priorities.raise_largest(*state, priority);
}

double window_mass(const Store& store, int64_t length, bool across_episodes, bool pad) {
  Request::sequences(1, length, {});
  const auto open = Handle::of(store).connection();
  const WindowRule rule{static_cast<size_t>(length), across_episodes, pad};
  return open->readers.read([&](Reading& reading) { return total_window_mass(*open, reading, rule); });
}

}  // namespace replaydb
