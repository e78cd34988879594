#include "support/episode_numbers.h"

#include <algorithm>

namespace replaydb::cli {
namespace {

// The unfinished episodes share this many ids, so that many streams take little more memory than a few.
constexpr size_t kIdsReadAhead = 65536;

}  // namespace

EpisodeNumbers::EpisodeNumbers(Store snapshot, const std::optional<View>& chosen)
    : store_(std::move(snapshot)) {
  if (chosen) chosen_ = chosen->episodes();
}

int64_t EpisodeNumbers::next_number() {
  return chosen_ ? static_cast<int64_t>(chosen_->next().value().number) : begun_++;
}

int64_t EpisodeNumbers::of_next_step(int64_t id) {
  auto known = unfinished_.extract(id);
  Unfinished episode = known ? std::move(known.mapped()) : Unfinished{next_number()};
  if (episode.ids.size() <= 1) {
    const size_t count = std::clamp<size_t>(kIdsReadAhead / (unfinished_.size() + 1), 4, 256);
    episode.ids = store_.episode_ids(id, count);
    std::ranges::reverse(episode.ids);
  }
  episode.ids.pop_back();
  const int64_t number = episode.number;
  if (!episode.ids.empty()) {
    const int64_t next_id = episode.ids.back();
    unfinished_.emplace(next_id, std::move(episode));
  }
  return number;
}

}  // namespace replaydb::cli
