#include "support/episode_list.h"

#include <replaydb/error.h>

#include <algorithm>

#include "support/terminal.h"

namespace replaydb::cli {

Episodes walk_episodes(const Store& store, const char* label, Episodes episodes) {
  const auto bar = std::make_shared<std::optional<ProgressBar>>();
  if (label != nullptr) bar->emplace(label);
  const uint64_t total = store.stats().episodes;
  return Episodes([bar, total, present = present_episodes(store, std::move(episodes))]() mutable {
    auto episode = present.next();
    if (!episode) bar->reset();
    if (episode && *bar) (*bar)->update(episode->number, total);
    return episode;
  });
}

void for_each_episode(const Store& store, const char* label,
                      const std::function<bool(const Episode&)>& visit) {
  Episodes episodes = walk_episodes(store, label, store.episodes());
  while (const auto episode = episodes.next()) {
    if (!visit(*episode)) return;
  }
}

std::vector<int64_t> ids_at(const Store& store, const Episode& episode,
                            const std::vector<uint64_t>& offsets) {
  constexpr uint64_t kStride = 65536;
  std::vector<int64_t> ids;
  int64_t id = episode.first_id;
  uint64_t reached = 0;
  for (const uint64_t offset : offsets) {
    while (reached < offset) {
      check_interrupt();
      const uint64_t stride = std::min(kStride, offset - reached);
      const std::vector<int64_t> run = store.episode_ids(id, stride + 1);
      if (run.size() <= stride) throw NotFoundError("a writer dropped the episode while it was being read");
      id = run.back();
      reached += stride;
    }
    ids.push_back(id);
  }
  return ids;
}

std::string_view ending_name(const Episode& episode) {
  if (episode.ending == Ending::ended) return episode.terminated ? "terminated" : "truncated";
  return episode.ending == Ending::cut ? "cut" : "open";
}

Json episode_json(const Episode& episode, std::optional<uint64_t> number) {
  return {{"episode", json_or_null(number)},
          {"first_id", episode.first_id},
          {"stream", episode.stream},
          {"length", episode.length},
          {"return", json_real(episode.total_reward)},
          {"ending", ending_name(episode)},
          {"complete", episode.complete},
          {"time", episode.time}};
}

}  // namespace replaydb::cli
