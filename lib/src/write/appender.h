#pragma once

#include <unordered_map>

#include "codec/step_encoder.h"
#include "fetch/memory_budget.h"
#include "snapshot/current_snapshot.h"
#include "write/reservation.h"
#include "write/stream_records.h"

namespace replaydb {

// Adds the sizes of a row's variable-length values to the write buffer's totals.
void count_variable_bytes(const Schema& schema, const std::byte* row, WriteBuffer& write_buffer);

// How large segments grow: small ones let a small store level off, large ones keep a large store's table
// short.
size_t segment_target(const CommittedState& state, const MemoryBudget& budget);

// A step that another process has checked and encoded for this schema.
struct EncodedStep {
  ByteSpan row;  // without the header; it refers to the tiles by the sender's addresses
  std::span<const AddressedTile> tiles;
  std::span<const EncodedValue> late;
  SenderPosition position;  // after this step; it is committed with the step
};

// Turns steps and updates into write buffers, and tracks each stream's episode. It owns the open write
// buffer, the encoder and the writer's reservation. One thread at a time.
class Appender : private HeapSink {
 public:
  Appender(CurrentSnapshot& current, MemoryBudget& budget) : current_(current), budget_(budget) {}

  // Forgets all of earlier generations, and goes on from these streams.
  void resume(uint64_t generation, StoredStreams stored);
  [[nodiscard]] std::optional<uint64_t> generation() const { return generation_; }

  // As many as the budget has room for.
  static uint64_t most_streams(const Schema& schema, const MemoryBudget& budget);
  // Throws if the budget has no room for the states of so many streams.
  static void require_room(uint64_t streams, const Schema& schema, const MemoryBudget& budget);
  // Throws if the streams `stream_of(0)` and so on cannot be tracked as well.
  void make_room_for(size_t count, const std::function<uint32_t(size_t)>& stream_of);
  void use_schema(const std::shared_ptr<const Schema>& schema);
  struct Arrival {
    uint32_t stream;
    std::optional<float> mass;
    double unix_time;
    bool begins_episode;  // whatever its values say
  };
  // Returns the step's id.
  uint64_t append(std::span<const ColumnBytes> step, const Arrival& arrival);
  uint64_t append(const EncodedStep& step, const Arrival& arrival);
  // How many steps of that sender have been appended and published, whether or not they are committed.
  [[nodiscard]] uint64_t position_of(uint64_t sender) const;
  // Gives a step those of these values that are present, all in one write buffer. Returns whether any is.
  bool update(uint64_t id, std::span<const ColumnBytes> step, std::span<const size_t> columns);
  bool update(uint64_t id, std::span<const EncodedValue> values);
  void publish();  // lets new snapshots see what was appended
  void end_episode(std::optional<uint32_t> stream);

  // Whether end_episode() came after this newest step of its stream.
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

  CurrentSnapshot& current_;
  MemoryBudget& budget_;
  std::optional<uint64_t> generation_;
  std::shared_ptr<WriteBuffer> write_buffer_;  // the open one
  size_t buffer_target_ = 0;
  std::optional<PagePool> buffer_pages_;  // for that target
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
