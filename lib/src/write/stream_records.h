#pragma once

#include "lmdb/lmdb_reader.h"
#include "snapshot/write_buffer.h"

namespace replaydb {

// Decides which streams' states each write buffer saves. A slot has a few records, newest first, and a
// stream's state is in the first that lists it. A new record has the streams that changed, and absorbs the
// one before it unless that is much larger, so a flush costs what it changed. One thread at a time.
class StreamRecords {
 public:
  struct State : StreamState {
    bool listed = false;  // for the next record
  };

  // All states that these calls get must stay where they are until the next start().
  // The slot has `stored_records` that hold for `states`; with zero, the next record has them all.
  void start(std::vector<State*> states, size_t stored_records);
  void note_change(State& state) {
    if (!std::exchange(state.listed, true)) changed_.push_back(&state);
  }
  SavedStreams next_record();

 private:
  struct Record {
    std::vector<State*> states;
    size_t stored_through;  // how many of the slot's records it and the older ones are
  };

  std::vector<State*> changed_;
  std::vector<Record> records_;  // oldest first
};

struct StoredStreams {
  std::vector<StreamState> states;
  size_t records = 0;  // that hold for these states
  uint64_t open = 0;   // also those that did not fit
  bool cut = false;    // whether an episode was ended
};
struct StreamsWanted {
  uint32_t slot;
  uint64_t most;  // past so many, the ended ones are left out
  bool cut;       // ends the episodes that no next_X could go on with
  bool of_checkpoint = false;
};
// Throws StaleSnapshot if the live version, or for a checkpoint's version the store, no longer has those
// records.
StoredStreams read_streams(const LmdbReader& reader, const Version& version, const StreamsWanted& wanted);

}  // namespace replaydb
