#pragma once

#include "read/rows.h"

namespace replaydb {

// The steps of some episodes, which may grow. One thread at a time, with views in their order.
class ChosenEpisodes {
 public:
  // Each is named by the id of any of its steps.
  explicit ChosenEpisodes(std::vector<int64_t> ids) : named_(std::move(ids)) {}

  // Call it when seqs have come to mean other steps.
  void forget_seqs();
  // Finds what the view of `rows` has of them. After a failure, the next call goes on from there.
  void follow(Rows& rows);

  [[nodiscard]] StepSet& steps() { return steps_.settle(); }
  // Those that were named, and the newest of each episode, which is the last to be evicted.
  [[nodiscard]] std::vector<int64_t> ids() const;

 private:
  void walk(Rows& rows, RowRef place);

  std::vector<int64_t> named_;
  std::vector<int64_t> pending_{named_.rbegin(), named_.rend()};  // the next to look up is the last
  std::vector<int64_t> missing_;                                  // another handle may yet commit them
  uint64_t committed_end_seq_ = 0;
  std::vector<int64_t> closed_;  // the last steps
  std::vector<int64_t> open_;    // likewise, of those that may go on
  uint64_t walked_end_seq_ = 0;
  bool walking_ = false;  // after a failure, an episode is there in part
  StepCollector steps_;
};

}  // namespace replaydb
