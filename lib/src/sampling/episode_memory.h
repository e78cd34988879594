#pragma once

#include <map>

#include "gather/rows.h"

namespace replaydb {

// The steps of one episode, as runs of evenly spaced seqs. A single env or a vector env gives one run.
class EpisodeSeqs {
 public:
  [[nodiscard]] uint64_t size() const { return runs_.empty() ? 0 : runs_.back().index + runs_.back().count; }
  [[nodiscard]] size_t runs() const { return runs_.size(); }
  [[nodiscard]] uint64_t operator[](uint64_t index) const;
  [[nodiscard]] uint64_t count_before(uint64_t seq) const;
  [[nodiscard]] bool contains(uint64_t seq) const;

  void push_back(uint64_t seq);
  void erase_from(uint64_t seq);

 private:
  struct Run {
    uint64_t first;
    uint64_t index;  // of step `first` in the episode
    uint64_t count;
    uint64_t hop;
  };

  std::vector<Run> runs_;
};

// Remembers where the steps of long episodes are, in up to a few MiB, so that an episode is walked once and
// not for every draw. It belongs to a ReadContext, so one thread uses it at a time, in the snapshot of
// `rows`.
class EpisodeMemory {
 public:
  explicit EpisodeMemory(Rows& rows) : rows_(rows) {}

  // Call this for each snapshot, before episode_of().
  void begin_snapshot();
  // Returns the seqs of the episode of the live step at `place`; they are valid until the next call. They may
  // begin with evicted steps. Unless `whole` is set, they may also begin at `place` itself. An episode that
  // is not remembered is returned in `spare`.
  const EpisodeSeqs& episode_of(const RowRef& place, bool whole, EpisodeSeqs& spare);

 private:
  struct Known {
    EpisodeSeqs seqs;
    uint64_t snapshot_number = 0;  // in which the episode was last walked to its end
    uint64_t committed_end = 0;    // of that snapshot; later seqs may have changed
  };
  using Key = std::pair<uint64_t, uint64_t>;  // the stream, and the first seq

  void walk_on(EpisodeSeqs& seqs, uint64_t most_steps);
  Known* find(const RowRef& place, const RowHeader& header);
  void make_room();

  Rows& rows_;
  std::map<Key, Known> known_;
  size_t known_cost_ = 0;
  uint64_t snapshot_number_ = 0;
  // The snapshot's generation, reloads and drops. The remembered seqs hold only while these stay the same.
  std::array<uint64_t, 3> history_{};
  uint64_t tidied_for_seq_ = 0;
};

}  // namespace replaydb
