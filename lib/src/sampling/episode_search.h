#pragma once

#include "gather/episodes.h"

// Finds and numbers episodes in the snapshot that `rows` uses, in the thread that has those.
namespace replaydb {

// Which episodes a search takes: with no members, all of them.
struct EpisodeCondition {
  const StepSet* members = nullptr;
  std::shared_ptr<const std::vector<Clause>> where{};  // which the members meet
  std::optional<Match> match{};
};

// A place in the order of the episodes' first steps. After a failure, the next call goes on from there.
class EpisodeCursor {
 public:
  explicit EpisodeCursor(const std::optional<Episode>& previous);

  std::optional<Episode> next(Rows& rows, const EpisodeCondition& condition = {});

 private:
  void follow(Rows& rows);

  std::optional<int64_t> passed_first_id_;
  uint64_t next_seq_ = 0;
  uint64_t generation_ = 0;
  uint64_t next_number_ = 0;
};

// The episodes that have one of the options' numbers and one of its ids, oldest first. The options have
// numbers, ids or both. Ids that are gone are skipped, and a number that no episode has throws NotFoundError.
std::vector<Episode> find_episodes(Rows& rows, const EpisodeOptions& options,
                                   const EpisodeCondition& condition = {});

}  // namespace replaydb
