#pragma once

#include <unordered_map>

#include "codec/frame_encoder.h"
#include "read/rows.h"
#include "schema/agents.h"

namespace replaydb {

// Writes a step's presence bits and in-row values after the header, and counts its variable-length bytes.
void fill_row(const Schema& schema, std::span<const LeafBytes> step, Bytes& row);
void count_variable_bytes(const Schema& schema, std::span<const LeafBytes> step, Draft& draft);

// How large segments grow: small ones let a small store level off, large ones keep a large store's table
// short.
size_t segment_target(const Catalog& catalog, uint64_t memory);

// How much may wait for the committer before adding waits too.
uint64_t backlog_limit(uint64_t memory);

// Ids and heap addresses that the root has set aside for one handle.
struct Reservation {
  uint64_t next_id = 0;
  uint64_t end_id = 0;
  uint64_t next_address = 0;
  uint64_t end_address = 0;

  [[nodiscard]] bool used_up() const {
    return next_id == end_id || end_address - next_address < 2 * kMaxStepBytes;
  }
  [[nodiscard]] Reservation renewed(Root& root) const;
  // Unless someone has reserved more since, so that a lone writer's ids have no gaps.
  void give_back(Root& root) const;
};

// Turns steps into the catalog's drafts, and tracks each stream's episode.
class Appender : private HeapSink {
 public:
  Appender(Catalog& catalog, Rows& rows, uint64_t memory) : catalog_(catalog), rows_(rows), memory_(memory) {}

  // Goes on from the tails that a lane has in the store.
  void resume(uint32_t slot, bool cut);
  // Throws if that many more streams cannot be tracked.
  void make_room_for(std::span<const int64_t> streams);
  void append(std::span<const LeafBytes> step, uint32_t stream, std::optional<float> mass, double unix_time);
  void end_episode(std::optional<uint32_t> stream);

  // Whether end_episode() came after this newest step of its stream.
  [[nodiscard]] bool has_cut(const RowHeader& last) const {
    const auto found = streams_.find(last.stream);
    return found != streams_.end() && found->second.state.last_id == last.id && !found->second.state.open;
  }

  // Closes the open draft, so that it can be committed.
  void seal();
  void reserve(const Reservation& renewed);
  void discard_drafts();

  [[nodiscard]] const Reservation& reservation() const { return reserved_; }
  [[nodiscard]] uint64_t newest_draft() const { return drafts_made_; }
  [[nodiscard]] bool has_unsealed() const { return streams_changed_; }
  [[nodiscard]] uint64_t memory_bytes() const;

 private:
  struct Stream {
    StreamState state{.last_id = kNoId, .successors = {}};
    FrameMemory frames;
    uint64_t appended_at = 0;
  };

  [[nodiscard]] uint64_t next_address() const override { return reserved_.next_address; }
  void append_tile(ByteSpan tile, size_t leaf) override;
  Draft& open_draft();
  uint64_t fingerprint(const Leaf& leaf, std::optional<DType> compared_as, const Stream& stream,
                       std::span<const LeafBytes> step);
  bool continues(Stream& stream, std::span<const LeafBytes> step);
  void link(Draft& draft, uint64_t previous);
  void forget_frames(Stream& stream);

  Catalog& catalog_;
  Rows& rows_;
  uint64_t memory_;
  size_t draft_target_ = 0;
  std::optional<PagePool> draft_pages_;  // for that target
  std::shared_ptr<const Schema> schema_;
  std::optional<Agents> agents_;
  Reservation reserved_;
  std::unordered_map<uint32_t, Stream> streams_;
  const Stream* appending_ = nullptr;
  uint64_t step_address_ = UINT64_MAX;  // where the step being appended began
  uint64_t frame_memory_bytes_ = 0;
  uint64_t appended_ = 0;
  uint64_t drafts_made_ = 0;
  bool streams_changed_ = false;
  FrameEncoder encoder_;
  Bytes row_;
  Bytes compared_;
};

}  // namespace replaydb
