#include "sampling/chosen_episodes.h"

#include "base/waiting.h"
#include "sampling/episodes.h"

namespace replaydb {

std::vector<int64_t> ChosenEpisodes::ids() const {
  std::vector<int64_t> all = named_;
  all.insert(all.end(), closed_.begin(), closed_.end());
  all.insert(all.end(), open_.begin(), open_.end());
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

void ChosenEpisodes::forget_seqs() { *this = ChosenEpisodes(ids()); }

void ChosenEpisodes::walk(Rows& rows, RowRef place) {
  RowHeader header = rows.header(place);
  do {
    steps_.add(place.seq());
    if (place.seq() % 4096 == 0) check_interrupt();
  } while (rows.advance(place, header) != nullptr);
  (header.is_last || rows.next(place, header) ? closed_ : open_).push_back(static_cast<int64_t>(header.id));
}

void ChosenEpisodes::follow(Rows& rows) {
  if (walked_end_seq_ != rows.view().end_seq()) {
    // walk() puts each at the back again, or among the closed.
    for (size_t left = open_.size(); left > 0; --left) {
      if (const RowRef last = rows.find_live(open_[left - 1])) walk(rows, last);
      std::swap(open_[left - 1], open_.back());
      open_.pop_back();
    }
    walked_end_seq_ = rows.view().end_seq();
  }
  if (std::exchange(committed_end_seq_, rows.view().committed_end_seq()) != rows.view().committed_end_seq()) {
    pending_.insert(pending_.begin(), missing_.begin(), missing_.end());
    missing_.clear();
  }
  for (; !pending_.empty(); pending_.pop_back(), walking_ = false) {
    const RowRef place = rows.find_live(pending_.back());
    if (!place) missing_.push_back(pending_.back());
    if (place && (std::exchange(walking_, true) || !steps_.contains(place.seq())))
      walk(rows, first_of_episode(rows, place));
  }
  steps().remove(0, rows.view().version().begin_seq / StepSet::kChunkSteps * StepSet::kChunkSteps);
}

}  // namespace replaydb
