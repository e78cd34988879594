#pragma once

#include <atomic>

#include "gather/rows.h"
#include "replaydb/episode.h"

namespace replaydb {

// Tracks the steps of the episodes that a View was made of, which may still grow. The view's FilteredSteps
// owns this object and calls it under its own lock, with snapshots from older to newer.
class ChosenEpisodes {
 public:
  explicit ChosenEpisodes(Episodes episodes);

  // Call this when the seqs from `from` on have come to mean other steps.
  void forget_seqs(uint64_t from);
  // Finds the episodes' steps in the snapshot of `rows`. After a failure, the next call continues where this
  // call stopped. Throws NotFoundError if it cannot tell whether some steps continue an episode.
  void follow(Rows& rows);

  [[nodiscard]] StepSet& steps() { return steps_.settle(); }
  // Returns the least seq that has joined steps() since the last call, or UINT64_MAX.
  uint64_t take_first_joined() { return std::exchange(first_joined_, UINT64_MAX); }
  [[nodiscard]] uint64_t memory_bytes();

  // Returns the episodes, so that another view can choose them too; only their ids, streams, endings and
  // tails are set. A forked child may call this on its parent's object, whatever the parent's threads were
  // doing.
  [[nodiscard]] Episodes episodes() const;

 private:
  // What is known of one episode. Any of its three ids may be gone, by eviction or by a restore.
  struct Track {
    int64_t first_id;
    int64_t named_id;  // the last step when the episode was chosen
    int64_t last_id;   // the last step that was seen
    Episode::Tail tail;
    uint32_t stream;
    bool is_open;
    bool is_settled = false;  // the episode was found and has ended, so no list below has the track
  };
  enum class EpisodeMatch { same_episode, other_episode, unknown };

  static EpisodeMatch compare(const Track& track, const RowHeader& header, const Snapshot& snapshot);
  void look_again(std::vector<size_t>& tracks);
  void look_up(Rows& rows, size_t index);
  void walk(Rows& rows, size_t index, RowRef place);
  void search_for_lost(Rows& rows);

  std::vector<Track> tracks_;  // its size never changes
  std::atomic<bool> is_writing_track_ = false;
  // Indices of tracks.
  std::vector<size_t> due_;      // to look up
  std::vector<size_t> growing_;  // found, and open
  std::vector<size_t> lost_;     // not found, and open: later steps may continue them
  std::vector<size_t> missing_;  // not found, and ended: another handle may yet commit them
  uint64_t committed_end_seq_ = 0;
  uint64_t seen_end_seq_ = 0;
  uint64_t first_joined_ = UINT64_MAX;
  StepCollector steps_;
};

}  // namespace replaydb
