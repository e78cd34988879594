#pragma once

#include "gather/episodes.h"

// Finds and numbers episodes in the snapshot of `rows`, in the thread that owns `rows`.
namespace replaydb {

// Which episodes a search returns. If `members` is null, it returns all episodes.
struct EpisodeCondition {
  const StepSet* members = nullptr;
  std::shared_ptr<const std::vector<Clause>> where{};  // the clauses that the members meet
  std::optional<Match> match{};
};

// Iterates over episodes in the order of their first steps. After a failure, the next call of next()
// continues where the failed call stopped.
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

// Returns the episodes that have one of the options' numbers and one of their ids, oldest first. The options
// have numbers, ids or both. Ids that are gone are skipped, and a number that no episode has throws
// NotFoundError.
std::vector<Episode> find_episodes(Rows& rows, const EpisodeOptions& options,
                                   const EpisodeCondition& condition = {});

}  // namespace replaydb
