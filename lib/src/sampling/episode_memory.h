#pragma once

#include <map>

#include "gather/rows.h"

namespace replaydb {

// The steps of one episode, as runs of evenly spaced seqs. With one env or a vector of them, there is one
// run.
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
    uint64_t index;  // of that step
    uint64_t count;
    uint64_t hop;
  };

  std::vector<Run> runs_;
};

// Remembers where the steps of long episodes are, up to a few MiB of that, so that each is walked once and
// not for every draw. One per thread, in the snapshot that `rows` uses.
class EpisodeMemory {
 public:
  explicit EpisodeMemory(Rows& rows) : rows_(rows) {}

  // Call it for each snapshot, before the other.
  void begin_snapshot();
  // All of a live step's episode that the snapshot has, until the next call. It may begin with steps that
  // were evicted. Unless `whole`, it may also begin with that step. One that is not remembered is put in
  // `spare`.
  const EpisodeSeqs& episode_of(const RowRef& place, bool whole, EpisodeSeqs& spare);

 private:
  struct Known {
    EpisodeSeqs seqs;
    uint64_t snapshot = 0;       // in which it was last walked to its end
    uint64_t committed_end = 0;  // of that snapshot; later seqs may have changed
  };
  using Key = std::pair<uint64_t, uint64_t>;  // the stream, and the first seq

  void walk_on(EpisodeSeqs& seqs, uint64_t most_steps);
  Known* find(const RowRef& place, const RowHeader& header);
  void make_room();

  Rows& rows_;
  std::map<Key, Known> known_;
  size_t known_cost_ = 0;
  uint64_t snapshot_ = 0;
  // The generation, the reloads and the drops, within which a committed seq stays.
  std::array<uint64_t, 3> history_{};
  uint64_t tidied_for_seq_ = 0;
};

}  // namespace replaydb
