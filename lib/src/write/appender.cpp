#include "write/appender.h"

#include <set>

#include "replaydb/units.h"

namespace replaydb {
namespace {

// Streams may take this much beyond the budget, within the fixed overhead that the memory promise allows.
constexpr uint64_t kFreeStreamBytes = 16 * kMiB;

uint64_t room_for_streams(const MemoryBudget& budget) { return budget.total_bytes() / 2 + kFreeStreamBytes; }

bool worth_keeping(const StreamState& state) { return state.open || state.last_id != kNoId; }

}  // namespace

void count_variable_bytes(const Schema& schema, const std::byte* row, WriteBuffer& write_buffer) {
  for (const size_t index : schema.framed) {
    const ColumnSpec& column = schema.columns[index];
    if (column.variable())
      write_buffer.count_variable_bytes(
          index, FrameRef::at(row + column.offset, 0).bytes / column.bytes * column.sampled_bytes());
  }
}

size_t segment_target(const CommittedState& state, const MemoryBudget& budget) {
  const uint64_t by_size = std::clamp(std::bit_floor(state.table.disk_bytes() / 256), kMiB, 4 * kMiB);
  const uint64_t by_disk = std::max(state.root.max_disk.value_or(UINT64_MAX) / 16, 8 * kKiB);
  return std::min({by_size, by_disk, budget.total_bytes() / 16});
}

void Appender::resume(uint64_t generation, StoredStreams stored) {
  generation_ = generation;
  write_buffer_.reset();
  records_.start({}, 0);
  streams_.clear();
  encoder_.reset_memory_bytes();
  streams_changed_ = stored.cut;
  for (StreamState& state : stored.states) {
    const uint32_t number = state.stream;
    if (worth_keeping(state)) streams_[number].state = {std::move(state)};
  }
  start_records(stored.records);
}

void Appender::start_records(size_t stored_records) {
  std::vector<StreamRecords::State*> states;
  states.reserve(streams_.size());
  for (auto& [number, stream] : streams_) states.push_back(&stream.state);
  records_.start(std::move(states), stored_records);
}

// The record of all streams' states is in RAM twice while it is committed.
uint64_t Appender::bytes_per_stream(const Schema& schema) {
  const size_t successors = schema.successors.size();
  return sizeof(Stream) + 80 + sizeof(uint64_t) * successors + 2 * stored_stream_bytes(successors);
}

uint64_t Appender::most_streams(const Schema& schema, const MemoryBudget& budget) {
  return room_for_streams(budget) / bytes_per_stream(schema);
}

void Appender::use_schema(const std::shared_ptr<const Schema>& schema) {
  if (schema_ == schema) return;
  schema_ = schema;
  encoder_.use_schema(*schema_);
}

void Appender::make_room_for(size_t count, const std::function<uint32_t(size_t)>& stream_of) {
  const auto fit = [&](uint64_t streams) {
    return streams <= kMaxStreams && streams * bytes_per_stream(*schema_) <= room_for_streams(budget_);
  };
  if (fit(streams_.size() + count)) return;
  const auto total = [&] {
    std::set<int64_t> added;
    for (size_t i = 0; i < count && added.size() <= kMaxStreams; ++i) {
      if (!streams_.contains(stream_of(i))) added.insert(stream_of(i));
    }
    return streams_.size() + added.size();
  };
  if (fit(total())) return;
  const uint64_t live_steps = snapshots_.current()->size();
  records_.start({}, 0);  // `records_` points to states that may be erased
  for (auto next = streams_.begin(); next != streams_.end();) {
    Stream& stream = next->second;
    const bool over = !stream.state.open || appended_ - stream.appended_at > live_steps;
    if (over) encoder_.forget(stream.frames);
    next = over ? streams_.erase(next) : std::next(next);
  }
  start_records(0);
  require(total() <= kMaxStreams,
          "a writer may have {} streams with an open episode; end some, or reuse their numbers", kMaxStreams);
  require_room(total(), *schema_, budget_);
}

void Appender::require_room(uint64_t streams, const Schema& schema, const MemoryBudget& budget) {
  const uint64_t bytes = streams * bytes_per_stream(schema);
  if (bytes <= room_for_streams(budget)) return;
  fail<std::invalid_argument>(
      "{} streams with {} next_ fields take {}; open the store with memory=\"{}MiB\" or more", streams,
      schema.successors.size(), format_size(bytes), 2 * (bytes - kFreeStreamBytes) / kMiB + 1);
}

WriteBuffer& Appender::open_buffer() {
  if (write_buffer_ && write_buffer_->full()) seal();
  if (write_buffer_) return *write_buffer_;
  const StateRef state = snapshots_.committed();
  const size_t row_bytes = std::max(state->schema->row_bytes, sizeof(RowHeader));
  const size_t target = segment_target(*state, budget_);
  // A write buffer borrows twice its target, and keeps half of that resident.
  if (std::exchange(buffer_target_, target) != target)
    buffer_pages_.emplace(2 * budget_.backlog_limit() + kMiB, Pages::Use::handle);
  invariant(generation_.has_value(), "a writer resumes its streams before it appends");
  write_buffer_ = std::make_shared<WriteBuffer>(
      *buffer_pages_, target, row_bytes,
      WriteBuffer::Origin{buffers_made_ + 1, *generation_, reserved_.next_address});
  ++buffers_made_;
  streams_changed_ = true;
  return *write_buffer_;
}

void Appender::append_tile(ByteSpan tile, size_t column) {
  open_buffer().append_tile(tile, column);
  reserved_.next_address += tile.size();
}

void Appender::append_cell(WriteBuffer& write_buffer, uint64_t id, const EncodedValue& value) {
  write_buffer.append_cell(cell_pages_, {value.column, id, value.bytes},
                           schema_->columns[value.column].has_packs());
}

bool Appender::update(uint64_t id, std::span<const ColumnBytes> step, std::span<const size_t> columns) {
  WriteBuffer& write_buffer = open_buffer();
  for (const size_t column : columns) {
    if (step[column].present) append_cell(write_buffer, id, encoder_.encode_cell(column, step[column]));
  }
  return std::ranges::any_of(columns, [&](size_t column) { return step[column].present; });
}

bool Appender::update(uint64_t id, std::span<const EncodedValue> values) {
  WriteBuffer& write_buffer = open_buffer();
  for (const EncodedValue& value : values) append_cell(write_buffer, id, value);
  return !values.empty();
}

// A write buffer can fill up and be sealed in the middle of a step, and must then keep that step's tiles.
Appender::Stream& Appender::begin_step(uint32_t number) {
  Stream& stream = streams_[number];
  stream.appended_at = ++appended_;
  appending_ = &stream;
  step_address_ = reserved_.next_address;
  return stream;
}

uint64_t Appender::append(std::span<const ColumnBytes> step, const Arrival& arrival) {
  Stream& stream = begin_step(arrival.stream);
  const uint64_t needs_from = encoder_.encode(step, stream.frames);
  WriteBuffer& write_buffer = open_buffer();
  const bool continues =
      encoder_.continues_episode(step, stream.frames, stream.state.open, stream.state.successors);
  const uint64_t id = append_row(write_buffer, stream, needs_from, continues, arrival);
  encoder_.each_late_cell(step, [&](const EncodedValue& value) { append_cell(write_buffer, id, value); });
  return id;
}

uint64_t Appender::append(const EncodedStep& step, const Arrival& arrival) {
  Stream& stream = begin_step(arrival.stream);
  const uint64_t needs_from = encoder_.import_encoded(step.row, step.tiles, stream.frames);
  WriteBuffer& write_buffer = open_buffer();
  stream.state.successors.assign(schema_->successors.size(), 0);  // the sender checks continuity
  const uint64_t id = append_row(write_buffer, stream, needs_from, stream.state.open, arrival);
  write_buffer.note_position(step.position);
  for (const EncodedValue& value : step.late) append_cell(write_buffer, id, value);
  return id;
}

uint64_t Appender::append_row(WriteBuffer& write_buffer, Stream& stream, uint64_t needs_from, bool continues,
                              const Arrival& arrival) {
  appending_ = nullptr;
  step_address_ = UINT64_MAX;
  StreamState& state = stream.state;
  const bool is_first = !continues || arrival.begins_episode;
  state.stream = arrival.stream;
  state.time_in_episode = is_first ? 0 : count_up(state.time_in_episode);
  state.time_in_stream = state.last_id == kNoId ? 0 : count_up(state.time_in_stream);
  const RowHeader header{.is_first = is_first,
                         .is_last = encoder_.ends_episode(),
                         .time_high = arrival.ticks >> 32,
                         .id = reserved_.next_id++,
                         .time_in_episode = state.time_in_episode,
                         .previous = state.last_id,
                         .time_in_stream = state.time_in_stream,
                         .stream = arrival.stream,
                         .time_low = arrival.ticks};
  save(encoder_.row().data(), header);
  state.last_id = header.id;
  state.open = header.is_last == 0;
  records_.note_change(stream.state);

  if (header.previous != kNoId) write_buffer.link_next_row(header.previous);
  write_buffer.append_row(encoder_.row(), needs_from, arrival.mass);
  count_variable_bytes(*schema_, encoder_.row().data(), write_buffer);
  if (encoder_.memory_bytes() > budget_.frame_memory_limit()) encoder_.forget(stream.frames);
  return header.id;
}

uint64_t Appender::position_of(uint64_t sender) const {
  const SnapshotRef snapshot = snapshots_.current();
  for (const auto& [write_buffer, fill] : snapshot->write_buffers() | std::views::reverse) {
    if (const auto position = find_position(write_buffer->positions(), sender)) return *position;
  }
  return find_position(snapshot->root().senders, sender).value_or(0);
}

void Appender::publish() {
  if (write_buffer_) snapshots_.publish(write_buffer_);
  budget_.set(
      MemoryBudget::Use::streams,
      encoder_.memory_bytes() + streams_.size() * bytes_per_stream(*schema_) + 2 * schema_->scratch_bytes);
}

void Appender::end_episode(std::optional<uint32_t> number) {
  const auto cut = [&](Stream& stream) {
    if (!std::exchange(stream.state.open, false)) return;
    streams_changed_ = true;
    records_.note_change(stream.state);
  };
  if (!number) {
    for (auto& [ignored, stream] : streams_) cut(stream);
  } else if (const auto found = streams_.find(*number); found != streams_.end()) {
    cut(found->second);
  }
}

// Forgets the frames of idle streams, and returns the oldest address that a later row may refer to.
uint64_t Appender::raise_heap_floor() {
  constexpr uint64_t kPauseSteps = 256;
  uint64_t heap_floor = std::min(step_address_, reserved_.next_address);
  if (!schema_ || schema_->framed.empty()) return heap_floor;
  const uint64_t longest_pause = std::min(snapshots_.current()->size(), kPauseSteps + 4 * streams_.size());
  for (auto& [number, stream] : streams_) {
    const uint64_t oldest = stream.frames.oldest_address();
    if (oldest == UINT64_MAX) continue;
    // An idle stream must not keep evicted or dropped frames on disk.
    const uint64_t pause = appended_ - stream.appended_at;
    const bool stale =
        pause > (stream.state.open ? longest_pause : 1) || reserved_.next_address - oldest > kHeapReach;
    if (stale && &stream != appending_) {
      encoder_.forget(stream.frames);
    } else {
      heap_floor = std::min(heap_floor, oldest);
    }
  }
  return heap_floor;
}

void Appender::seal() {
  if (!streams_changed_) return;
  if (!write_buffer_) open_buffer();
  snapshots_.publish(write_buffer_);
  const uint64_t heap_floor = raise_heap_floor();
  write_buffer_->seal(records_.next_record(), heap_floor);
  snapshots_.publish(write_buffer_);
  write_buffer_.reset();
  streams_changed_ = false;
}

void Appender::reserve(const Reservation& renewed) {
  seal();
  if (renewed.next_address != reserved_.next_address) {
    for (auto& [number, stream] : streams_) encoder_.forget(stream.frames);
  }
  reserved_ = renewed;
}

}  // namespace replaydb
