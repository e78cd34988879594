#include "store/adapters.h"

#include "store/drawing.h"
#include "store/handle.h"

namespace replaydb {

std::vector<int64_t> episode_steps(const Store& store, std::span<const int64_t> ids,
                                   std::span<const double> fractions, Goal goal) {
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
      if (!last.is_last && !rows.next(end, last) && !open->writer.has_cut(reading.view(), last)) continue;
      const uint64_t first =
          seqs.count_before(goal == Goal::episode ? reading.view().begin_seq() : place.seq());
      const auto ahead = static_cast<uint64_t>(fractions[i] * static_cast<double>(seqs.size() - first));
      chosen[i] = goal == Goal::final ? last.id : rows.header(rows.at(seqs[first + ahead])).id;
    }
    return chosen;
  });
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
