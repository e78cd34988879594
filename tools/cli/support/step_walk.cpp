#include "support/step_walk.h"

#include <replaydb/error.h>

#include <algorithm>

#include "support/episode_list.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

constexpr uint64_t kIdsAtOnce = 16384;

// Positions shift as a writer evicts. The count of steps that arrived before a step does not.
uint64_t arrivals_before_oldest(const Store& store) {
  const Stats stats = store.stats();
  return stats.added - stats.steps;
}

// Returns how many of the steps were still there.
uint64_t visit_ids(const Store& store, const Walk& walk, std::span<const int64_t> ids) {
  uint64_t visited = 0;
  for (size_t start = 0; start < ids.size(); start += walk.run) {
    check_interrupt();
    const auto run = ids.subspan(start, std::min(walk.run, ids.size() - start));
    Batch batch;
    try {
      batch = store.get(run, walk.fields);
    } catch (const NotFoundError&) {
      continue;
    }
    walk.visit(batch);
    visited += run.size();
  }
  return visited;
}

}  // namespace

uint64_t walk_in_arrival_order(const Store& store, const Walk& walk) {
  const Stats start = store.stats();
  uint64_t next = start.added - start.steps;
  uint64_t visited = 0;
  uint64_t oldest = next;
  for (uint64_t count = kIdsAtOnce; next < start.added;) {
    check_interrupt();
    const auto position = static_cast<int64_t>(next - oldest);
    const auto wanted = static_cast<int64_t>(std::min(count, start.added - next));
    const Array ids = store.slice(position, position + wanted, 1, kIdsOnly).ids;
    if (const uint64_t now = arrivals_before_oldest(store); now != oldest) {
      if (now < oldest) break;  // restored to an earlier checkpoint
      oldest = now;
      next = std::max(next, oldest);
      count = std::max<uint64_t>(count / 2, 1);  // to get between the commits of a hasty writer
      continue;
    }
    if (ids.size() == 0) break;
    visited += visit_ids(store, walk, ids.as<int64_t>());
    next += ids.size();
    count = std::min(2 * count, kIdsAtOnce);
  }
  return start.steps - visited;
}

uint64_t walk_by_episode(const Store& store, const Walk& walk) {
  uint64_t missed = 0;
  for_each_episode(store, nullptr, [&](const NumberedEpisode& episode) {
    missed += episode.length;
    int64_t id = episode.first_id;
    for (uint64_t left = episode.length; left > 0;) {
      const uint64_t count = std::min(left, kIdsAtOnce);
      std::vector<int64_t> ids;
      try {
        ids = store.episode_ids(id, count + 1);  // one more, to go on from
      } catch (const NotFoundError&) {
        break;
      }
      missed -= visit_ids(store, walk, std::span(ids).first(std::min(count, ids.size())));
      if (ids.size() <= count) break;
      id = ids.back();
      left -= count;
    }
    return true;
  });
  return missed;
}

}  // namespace replaydb::cli
