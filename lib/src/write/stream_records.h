#pragma once

#include "lmdb/lmdb_reader.h"
#include "snapshot/write_buffer.h"

namespace replaydb {

// Decides which streams' states each write buffer saves. A writer's slot has a few records, newest first, and
// a stream's state is in the first record that lists the stream. A new record has the streams that changed,
// and absorbs the previous record unless that record is much larger, so a flush costs in proportion to what
// it changed. The Appender owns this object, and calls it under the appender's lock.
class StreamRecords {
 public:
  struct State : StreamState {
    bool listed = false;  // whether the next record will have this state
  };

  // Starts from `states`, which the slot's `stored_records` records on disk describe. If there are none, the
  // next record has all the states. Every State passed to this class must keep its address until the next
  // start().
  void start(std::vector<State*> states, size_t stored_records);
  void note_change(State& state) {
    if (!std::exchange(state.listed, true)) changed_.push_back(&state);
  }
  SavedStreams next_record();

 private:
  struct Record {
    std::vector<State*> states;
    size_t stored_through;  // how many of the slot's stored records this record and the older ones make up
  };

  std::vector<State*> changed_;
  std::vector<Record> records_;  // oldest first
};

struct StoredStreams {
  std::vector<StreamState> states;
  size_t records = 0;  // how many stored records describe `states`; zero if all must be saved again
  uint64_t open = 0;   // the streams with an open episode, including those that did not fit
  bool cut = false;    // whether `StreamsWanted::cut` has ended an episode
};
struct StreamsWanted {
  uint32_t slot;
  uint64_t most;  // with more streams than this, those whose episodes have ended are left out
  bool cut;       // ends each open episode that has no next_X value to check the next step against
  bool of_checkpoint = false;
};
// Reads the stream states that `version` has for one slot. Throws StaleSnapshot if the live version no longer
// has their records, or with `of_checkpoint` if the whole store no longer has them.
StoredStreams read_streams(const LmdbReader& reader, const Version& version, const StreamsWanted& wanted);

}  // namespace replaydb
