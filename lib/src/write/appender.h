#pragma once

#include <unordered_map>

#include "codec/step_encoder.h"
#include "fetch/memory_budget.h"
#include "snapshot/snapshots.h"
#include "write/reservation.h"
#include "write/stream_records.h"

namespace replaydb {

// Adds the sizes of a row's variable-length values to the write buffer's totals.
void count_variable_bytes(const Schema& schema, const std::byte* row, WriteBuffer& write_buffer);

// Returns the size at which a write buffer is full. Small segments let a small store's file level off, and
// large segments keep a large store's table short.
size_t segment_target(const CommittedState& state, const MemoryBudget& budget);

// A step that another process has checked and encoded for this schema.
struct EncodedStep {
  ByteSpan row;  // without the header; it refers to the tiles by the sender's addresses
  std::span<const AddressedTile> tiles;
  std::span<const EncodedValue> late;
  SenderPosition position;  // after this step; it is committed with the step
};

// Appends steps and updates to write buffers, and tracks each stream's episode. It owns the open write
// buffer, the step encoder and the writer's reservation of ids and addresses. One thread at a time.
class Appender : private HeapSink {
 public:
  Appender(Snapshots& snapshots, MemoryBudget& budget) : snapshots_(snapshots), budget_(budget) {}

  // Discards everything from earlier generations, and continues from the stored streams.
  void resume(uint64_t generation, StoredStreams stored);
  [[nodiscard]] std::optional<uint64_t> generation() const { return generation_; }

  // Returns how many streams' states the budget has room for.
  static uint64_t most_streams(const Schema& schema, const MemoryBudget& budget);
  // Throws if the budget has no room for the states of this many streams.
  static void require_room(uint64_t streams, const Schema& schema, const MemoryBudget& budget);
  // Makes room for the streams `stream_of(0)` to `stream_of(count - 1)`, if need be by forgetting streams
  // whose episodes have ended or been evicted. Throws if they still do not fit.
  void make_room_for(size_t count, const std::function<uint32_t(size_t)>& stream_of);
  void use_schema(const std::shared_ptr<const Schema>& schema);
  struct Arrival {
    uint32_t stream = 0;
    std::optional<float> mass;
    uint64_t ticks = 0;           // as in RowHeader
    bool begins_episode = false;  // even if the step's values continue the episode
  };
  // Returns the step's id.
  uint64_t append(std::span<const ColumnBytes> step, const Arrival& arrival);
  uint64_t append(const EncodedStep& step, const Arrival& arrival);
  // Returns how many of the sender's steps have been appended and published, committed or not.
  [[nodiscard]] uint64_t position_of(uint64_t sender) const;
  // Gives step `id` the values that are present, all in one write buffer. Returns whether there were any.
  bool update(uint64_t id, std::span<const ColumnBytes> step, std::span<const size_t> columns);
  bool update(uint64_t id, std::span<const EncodedValue> values);
  void publish();  // lets new snapshots see what was appended
  void end_episode(std::optional<uint32_t> stream);

  // Whether `last` is its stream's newest step and its episode is closed, as after end_episode().
  [[nodiscard]] bool has_cut(const RowHeader& last) const {
    const auto found = streams_.find(last.stream);
    return found != streams_.end() && found->second.state.last_id == last.id && !found->second.state.open;
  }

  // Closes the open write buffer, so that it can be committed.
  void seal();
  void reserve(const Reservation& renewed);

  [[nodiscard]] const Reservation& reservation() const { return reserved_; }
  [[nodiscard]] bool has_unsealed() const { return streams_changed_; }
  [[nodiscard]] uint64_t buffers_sealed() const { return buffers_made_ - (write_buffer_ ? 1 : 0); }

 private:
  struct Stream {
    StreamRecords::State state{{.last_id = kNoId, .successors = {}}};
    FrameMemory frames;
    uint64_t appended_at = 0;
  };

  [[nodiscard]] uint64_t next_address() const override { return reserved_.next_address; }
  void append_tile(ByteSpan tile, size_t column) override;
  WriteBuffer& open_buffer();
  void append_cell(WriteBuffer& write_buffer, uint64_t id, const EncodedValue& value);
  Stream& begin_step(uint32_t number);
  uint64_t append_row(WriteBuffer& write_buffer, Stream& stream, uint64_t needs_from, bool continues,
                      const Arrival& arrival);
  uint64_t raise_heap_floor();
  static uint64_t bytes_per_stream(const Schema& schema);
  void start_records(size_t stored_records);

  Snapshots& snapshots_;
  MemoryBudget& budget_;
  std::optional<uint64_t> generation_;
  std::shared_ptr<WriteBuffer> write_buffer_;  // the open buffer, if any
  size_t buffer_target_ = 0;
  std::optional<PagePool> buffer_pages_;  // sized for `buffer_target_`
  PagePool cell_pages_{budget_.backlog_limit() / 2, Pages::Use::handle};
  std::shared_ptr<const Schema> schema_;
  Reservation reserved_;
  std::unordered_map<uint32_t, Stream> streams_;
  StreamRecords records_;
  const Stream* appending_ = nullptr;
  uint64_t step_address_ = UINT64_MAX;  // where the step being appended began
  uint64_t appended_ = 0;
  uint64_t buffers_made_ = 0;
  bool streams_changed_ = false;
  StepEncoder encoder_{*this, budget_.frame_memory_limit()};
};

}  // namespace replaydb
