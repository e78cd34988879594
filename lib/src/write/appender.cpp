#include "write/appender.h"

#include <set>

#include "replaydb/units.h"

namespace replaydb {
namespace {

// The promise of flat memory leaves that much beside the budget.
constexpr uint64_t kFreeStreamBytes = 16 * kMiB;

uint64_t room_for_streams(const MemoryBudget& budget) { return budget.total_bytes() / 2 + kFreeStreamBytes; }

bool worth_keeping(const StreamState& state) { return state.open || state.last_id != kNoId; }

uint16_t count_up(uint16_t time) { return time == kLongTime ? time : time + 1; }

}  // namespace

void fill_row(const Schema& schema, std::span<const ColumnBytes> step, Bytes& row) {
  row.assign(schema.row_bytes, std::byte{0});
  for (const ColumnSpec& column : schema.columns) {
    if (!step[column.index].present || column.late) continue;
    if (column.field.optional)
      row[kRowHeaderBytes + column.presence_bit / 8] |= std::byte{1} << (column.presence_bit % 8);
    if (column.layout == Layout::in_row) copy_bytes(row.data() + column.offset, step[column.index].bytes);
  }
}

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
  frame_memory_bytes_ = 0;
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

// A record of all states is in RAM twice while it is committed.
uint64_t Appender::bytes_per_stream(const Schema& schema) {
  const size_t successors = schema.successors.size();
  return sizeof(Stream) + 80 + sizeof(uint64_t) * successors + 2 * stored_stream_bytes(successors);
}

uint64_t Appender::most_streams(const Schema& schema, const MemoryBudget& budget) {
  return room_for_streams(budget) / bytes_per_stream(schema);
}

void Appender::use_schema(const std::shared_ptr<const Schema>& schema) {
  if (schema_ == schema) return;
  agents_.emplace(*(schema_ = schema));
  blobs_.forget_columns();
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
  records_.start({}, 0);  // it points to the states
  std::erase_if(streams_, [&](const auto& item) {
    const Stream& stream = item.second;
    const bool over = !stream.state.open || appended_ - stream.appended_at > live_steps;
    if (over) frame_memory_bytes_ -= stream.frames.bytes();
    return over;
  });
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
                           schema_->columns[value.column].framed());
}

void Appender::append_cell(WriteBuffer& write_buffer, uint64_t id, const ColumnSpec& column,
                           const ColumnBytes& value) {
  if (value.present)
    append_cell(write_buffer, id, {static_cast<uint32_t>(column.index), blobs_.encode_cell(column, value)});
}

bool Appender::update(uint64_t id, std::span<const ColumnBytes> step, std::span<const size_t> columns) {
  WriteBuffer& write_buffer = open_buffer();
  for (const size_t column : columns) append_cell(write_buffer, id, schema_->columns[column], step[column]);
  return std::ranges::any_of(columns, [&](size_t column) { return step[column].present; });
}

bool Appender::update(uint64_t id, std::span<const EncodedValue> values) {
  WriteBuffer& write_buffer = open_buffer();
  for (const EncodedValue& value : values) append_cell(write_buffer, id, value);
  return !values.empty();
}

// Returns the oldest address that the row needs, as `store` does.
uint64_t Appender::store_frames(Stream& stream, const auto& store) {
  if (schema_->framed.empty()) return UINT64_MAX;
  appending_ = &stream;
  step_address_ = reserved_.next_address;
  const int64_t room = room_for_keys(frame_memory_bytes_, budget_.frame_memory_limit());
  frame_memory_bytes_ -= stream.frames.bytes();
  const uint64_t needs_from = store(room);
  frame_memory_bytes_ += stream.frames.bytes();
  return needs_from;
}

uint64_t Appender::append(std::span<const ColumnBytes> step, const Arrival& arrival) {
  Stream& stream = streams_[arrival.stream];
  stream.appended_at = ++appended_;
  fill_row(*schema_, step, row_);
  const uint64_t needs_from = store_frames(stream, [&](int64_t room) {
    return encoder_.encode(*schema_, step, stream.frames, room, row_.data());
  });
  WriteBuffer& write_buffer = open_buffer();
  const bool continues =
      continuity_.continues(*schema_, step, stream.frames, stream.state.open, stream.state.successors);
  const uint64_t id = append_row(write_buffer, stream, needs_from, continues, arrival);
  for (const ColumnSpec& column : schema_->late_columns())
    append_cell(write_buffer, id, column, step[column.index]);
  return id;
}

uint64_t Appender::append(const EncodedStep& step, const Arrival& arrival) {
  row_.resize(schema_->row_bytes);
  copy_bytes(row_.data() + kRowHeaderBytes, step.row);
  Stream& stream = streams_[arrival.stream];
  stream.appended_at = ++appended_;
  const uint64_t needs_from = store_frames(
      stream, [&](int64_t) { return mover_.move(*schema_, step.tiles, stream.frames, row_.data()); });
  WriteBuffer& write_buffer = open_buffer();
  stream.state.successors.assign(schema_->successors.size(), 0);  // the sender compares those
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
  RowHeader header{};
  header.id = reserved_.next_id++;
  header.previous = state.last_id;
  header.stream = state.stream = arrival.stream;
  header.is_first = continues && !arrival.begins_episode ? 0 : 1;
  header.is_last = agents_->episode_ended(row_.data()) ? 1 : 0;
  header.time_in_episode = state.time_in_episode = header.is_first ? 0 : count_up(state.time_in_episode);
  header.time_in_stream = state.time_in_stream = state.last_id == kNoId ? 0 : count_up(state.time_in_stream);
  header.set_unix_time(arrival.unix_time);
  save(row_.data(), header);
  state.last_id = header.id;
  state.open = header.is_last == 0;
  records_.note_change(stream.state);

  if (header.previous != kNoId) write_buffer.link_next_row(header.previous);
  write_buffer.append_row(row_, needs_from, arrival.mass);
  count_variable_bytes(*schema_, row_.data(), write_buffer);
  if (frame_memory_bytes_ > budget_.frame_memory_limit()) forget_frames(stream);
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
  budget_.set(MemoryBudget::Use::streams, frame_memory_bytes_ + streams_.size() * bytes_per_stream(*schema_) +
                                              2 * schema_->scratch_bytes);
}

void Appender::forget_frames(Stream& stream) {
  frame_memory_bytes_ -= stream.frames.bytes();
  stream.frames = {};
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
      forget_frames(stream);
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
    for (auto& [number, stream] : streams_) forget_frames(stream);
  }
  reserved_ = renewed;
}

}  // namespace replaydb
