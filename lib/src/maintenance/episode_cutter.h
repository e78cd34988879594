#pragma once

#include "maintenance/step_reader.h"

namespace replaydb {

// Moves the episode bounds of one stream's steps, when a rewrite changes which fields are end flags. A cut
// that no flag of the source made stays, since a reset or end_episode() made it. It owns what it remembers of
// the previous step. One thread at a time.
class EpisodeCutter {
 public:
  // Changes the header of the reader's step, which follows that of the last call. `ends` says whether the new
  // flags end the episode.
  void apply(StepReader& source, bool ends, RowHeader& header);

 private:
  std::optional<RowHeader> last_;  // as changed
  // Set if only the source's flags ended the last step's episode. It has a fingerprint of each next_X.
  std::optional<std::vector<uint64_t>> successors_;
};

bool have_same_end_flags(const Schema& a, const Schema& b);

}  // namespace replaydb
