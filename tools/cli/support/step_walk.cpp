#include "support/step_walk.h"

#include <replaydb/error.h>

#include <algorithm>

#include "support/episode_list.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

constexpr uint64_t kIdsAtOnce = 16384;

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
  EpochOptions options;
  options.shuffle = false;
  options.prefetch = 0;
  options.steps.fields = kIdsOnly;
  const Sampler& source = walk.part ? static_cast<const Sampler&>(*walk.part) : store;
  Epoch pass = source.epoch(kIdsAtOnce, options);
  uint64_t missed = pass.steps();
  const auto next = [&]() -> std::optional<Batch> {
    try {
      return pass.next();
    } catch (const NotFoundError&) {
      return {};  // a restore or a rewrite has replaced the steps
    }
  };
  while (const auto batch = next()) missed -= visit_ids(store, walk, batch->ids.as<int64_t>());
  return missed;
}

uint64_t walk_by_episode(const Store& store, const Walk& walk) {
  uint64_t missed = 0;
  for_each_episode(store, nullptr, [&](const NumberedEpisode& episode) {
    if (walk.part && !walk.part->meets(episode)) return true;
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
