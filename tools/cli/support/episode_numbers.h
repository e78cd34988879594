#pragma once

#include <replaydb/store.h>

#include <unordered_map>

namespace replaydb::cli {

// Gives each step of a Walk the number of its episode. It follows the links between steps, since several
// writers may use the same stream. It remembers only the episodes that the walk is in the middle of.
class EpisodeNumbers {
 public:
  EpisodeNumbers(Store snapshot, const std::optional<View>& chosen);

  int64_t of_next_step(int64_t id);

 private:
  struct Unfinished {
    int64_t number = 0;
    std::vector<int64_t> ids{};  // the ids that have been read ahead, with the next id last
  };

  int64_t next_number();

  Store store_;
  std::optional<Episodes> chosen_;
  int64_t begun_ = 0;
  std::unordered_map<int64_t, Unfinished> unfinished_;  // by the id of the next step
};

}  // namespace replaydb::cli
