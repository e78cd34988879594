#include "support/step_walk.h"

#include <algorithm>

#include "support/episode_list.h"
#include "support/stores.h"
#include "support/terminal.h"

namespace replaydb::cli {
namespace {

constexpr uint64_t kIdsAtOnce = 16384;

void visit_ids(const Store& store, const Walk& walk, std::span<const int64_t> ids) {
  for (size_t start = 0; start < ids.size(); start += walk.run) {
    check_interrupt();
    walk.visit(store.get(ids.subspan(start, std::min(walk.run, ids.size() - start)), walk.fields));
  }
}

}  // namespace

void walk_in_arrival_order(const Store& store, const Walk& walk) {
  EpochOptions options;
  options.shuffle = false;
  options.prefetch = 0;
  options.steps.fields = kIdsOnly;
  const Sampler& source = walk.view ? static_cast<const Sampler&>(*walk.view) : store;
  Epoch pass = source.epoch(kIdsAtOnce, options);
  while (const auto batch = pass.next()) visit_ids(store, walk, batch->ids.as<int64_t>());
}

void walk_by_episode(const Store& store, const Walk& walk) {
  for_each_episode(store, nullptr, [&](const Episode& episode) {
    if (walk.view && !walk.view->meets(episode)) return true;
    int64_t id = episode.first_id;
    for (uint64_t left = episode.length; left > 0;) {
      const uint64_t count = std::min(left, kIdsAtOnce);
      const std::vector<int64_t> ids = store.episode_ids(id, count + 1);  // one more, to go on from
      visit_ids(store, walk, std::span(ids).first(std::min(count, ids.size())));
      if (ids.size() <= count) break;
      id = ids.back();
      left -= count;
    }
    return true;
  });
}

}  // namespace replaydb::cli
