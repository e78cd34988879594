#include "write/appender.h"

#include <set>

#include "storage/transaction.h"

namespace replaydb {
namespace {

bool worth_keeping(const StreamState& state) { return state.open || state.last_id != kNoId; }

uint16_t count_up(uint16_t time) { return time == kLongTime ? time : time + 1; }

}  // namespace

void fill_row(const Schema& schema, std::span<const LeafBytes> step, Bytes& row) {
  row.assign(schema.row_bytes, std::byte{0});
  for (const Leaf& leaf : schema.leaves) {
    if (!step[leaf.index].present) continue;
    if (leaf.field.optional)
      row[kRowHeaderBytes + leaf.presence_bit / 8] |= std::byte{1} << (leaf.presence_bit % 8);
    if (leaf.layout == Layout::in_row) copy_bytes(row.data() + leaf.offset, step[leaf.index].bytes);
  }
}

void count_variable_bytes(const Schema& schema, std::span<const LeafBytes> step, Draft& draft) {
  for (const size_t index : schema.framed) {
    const Leaf& leaf = schema.leaves[index];
    if (leaf.variable())
      draft.use(index).variable_bytes += step[index].bytes.size() / leaf.bytes * leaf.sampled_bytes();
  }
}

size_t segment_target(const Catalog& catalog, uint64_t memory) {
  const uint64_t by_size = std::clamp(std::bit_floor(catalog.stored_bytes() / 256), kMiB, 4 * kMiB);
  const uint64_t by_disk = std::max(catalog.root().max_disk.value_or(UINT64_MAX) / 16, 8 * kKiB);
  return std::min({by_size, by_disk, memory / 16});
}

uint64_t backlog_limit(uint64_t memory) { return std::min(memory / 8, 2 * kAppendBytes); }

Reservation Reservation::renewed(Root& root) const {
  constexpr uint64_t kAddressBlock = uint64_t{1} << 36;
  Reservation more = *this;
  if (next_id == end_id) {
    more.next_id = root.next_id;
    more.end_id = root.next_id = round_up(root.next_id + 1, uint64_t{1} << kIdBlockBits);
    if (more.end_id >= kNoId)
      fail<Error>("the store has used up its ids; `replaydb merge` makes a new one of it");
  }
  if (end_address - next_address < 2 * kMaxStepBytes) {
    if (root.next_address != end_address) more.next_address = root.next_address;
    more.end_address = root.next_address += kAddressBlock;
  }
  return more;
}

void Reservation::give_back(Root& root) const {
  if (root.next_id == end_id) root.next_id = next_id;
  if (root.next_address == end_address) root.next_address = next_address;
}

void Appender::resume(uint32_t slot, bool cut) {
  streams_.clear();
  frame_memory_bytes_ = 0;
  streams_changed_ = false;
  const auto& refs = catalog_.version().streams;
  const auto ref = std::ranges::find(refs, slot, &StreamsRef::slot);
  if (ref == refs.end()) return;
  auto states = catalog_.read_lmdb([&](const LmdbReader& reader) { return reader.streams(*ref); });
  for (StreamState& state : states) {
    if (cut && std::ranges::all_of(state.successors, std::logical_not()))
      streams_changed_ |= std::exchange(state.open, false);
    if (!rows_.find_live(state.last_id)) state.last_id = kNoId;
    if (!worth_keeping(state)) continue;
    streams_[state.stream].state = std::move(state);
  }
}

void Appender::make_room_for(std::span<const int64_t> streams) {
  if (streams_.size() + streams.size() <= kMaxStreams) return;
  const auto total = [&] {
    std::set<int64_t> added;
    for (const int64_t stream : streams) {
      if (!streams_.contains(stream)) added.insert(stream);
    }
    return streams_.size() + added.size();
  };
  if (total() <= kMaxStreams) return;
  std::erase_if(streams_, [&](const auto& item) {
    const Stream& stream = item.second;
    const bool over = !stream.state.open || appended_ - stream.appended_at > catalog_.size();
    if (over) frame_memory_bytes_ -= stream.frames.bytes();
    return over;
  });
  require(total() <= kMaxStreams,
          "a writer may have {} streams with an open episode; end some, or reuse their numbers", kMaxStreams);
}

Draft& Appender::open_draft() {
  auto& drafts = catalog_.drafts;
  if (!drafts.empty() && !drafts.back()->sealed) {
    if (!drafts.back()->full()) return *drafts.back();
    seal();
  }
  const size_t row_bytes = std::max(catalog_.schema()->row_bytes, sizeof(RowHeader));
  const size_t target = segment_target(catalog_, memory_);
  // A draft borrows twice its target, and keeps half of that resident.
  if (std::exchange(draft_target_, target) != target)
    draft_pages_.emplace(2 * backlog_limit(memory_) + kMiB, Pages::Use::handle);
  auto draft = std::make_unique<Draft>(*draft_pages_, target, row_bytes, reserved_.next_address);
  draft->first_seq = catalog_.end_seq();
  draft->number = ++drafts_made_;
  streams_changed_ = true;
  return *drafts.emplace_back(std::move(draft));
}

void Appender::append_tile(ByteSpan tile, size_t leaf) {
  open_draft().append_tile(tile, leaf);
  reserved_.next_address += tile.size();
}

// Equal for a next_X and an X of equal values, and zero if the step lacks the leaf.
uint64_t Appender::fingerprint(const Leaf& leaf, std::optional<DType> compared_as, const Stream& stream,
                               std::span<const LeafBytes> step) {
  const auto [bytes, present] = step[leaf.index];
  if (!present) return 0;
  if (!compared_as)
    return 1 |
           (leaf.layout == Layout::in_row ? hash64(bytes) : FrameEncoder::fingerprint(leaf, stream.frames));
  if (leaf.stored_dtype == *compared_as) return 1 | hash64(bytes);
  const size_t count = bytes.size() / dtype_size(leaf.stored_dtype);
  compared_.resize(count * dtype_size(*compared_as));
  // A value that does not fit is not the other's.
  const bool fits =
      cast_items(leaf.stored_dtype, bytes.data(), *compared_as, compared_.data(), count) == count;
  return 1 | (fits ? hash64(compared_) : ~hash64(bytes));
}

// Whether the step goes on with the stream's episode. It also notes the step's next_X for the next call.
bool Appender::continues(Stream& stream, std::span<const LeafBytes> step) {
  bool same = stream.state.open;
  stream.state.successors.resize(schema_->successors.size());
  for (size_t i = 0; i < schema_->successors.size(); ++i) {
    const Leaf& next = schema_->leaves[schema_->successors[i]];
    const auto of = [&](const Leaf& leaf) { return fingerprint(leaf, next.compared_as, stream, step); };
    const uint64_t expected = std::exchange(stream.state.successors[i], of(next));
    const uint64_t actual = same && expected != 0 ? of(schema_->leaves[next.predecessor]) : 0;
    if (actual != 0 && actual != expected) same = false;
  }
  return same;
}

void Appender::link(Draft& draft, uint64_t previous) {
  if (previous == kNoId) return;
  if (draft.rows == 0 || previous < draft.ids[0].first || previous > draft.ids[0].last) {
    draft.continuations.emplace(previous, draft.rows);
    return;
  }
  const auto row = static_cast<uint32_t>(previous - draft.ids[0].first);
  auto header = load<RowHeader>(draft.row(row));
  header.next = draft.rows - row;
  save(draft.row(row), header);
}

void Appender::append(std::span<const LeafBytes> step, uint32_t number, std::optional<float> mass,
                      double unix_time) {
  if (schema_ != catalog_.schema()) agents_.emplace(*(schema_ = catalog_.schema()));
  Stream& stream = streams_[number];
  StreamState& state = stream.state;
  stream.appended_at = ++appended_;
  fill_row(*schema_, step, row_);
  uint64_t needs_from = UINT64_MAX;
  if (!schema_->framed.empty()) {
    appending_ = &stream;
    step_address_ = reserved_.next_address;
    frame_memory_bytes_ -= stream.frames.bytes();
    needs_from = encoder_.encode(*schema_, step, stream.frames, *this, row_.data());
    frame_memory_bytes_ += stream.frames.bytes();
  }
  Draft& draft = open_draft();
  appending_ = nullptr;
  step_address_ = UINT64_MAX;

  RowHeader header{};
  header.id = reserved_.next_id++;
  header.previous = state.last_id;
  header.stream = state.stream = number;
  header.is_first = continues(stream, step) ? 0 : 1;
  header.is_last = agents_->episode_ended(row_.data()) ? 1 : 0;
  header.time_in_episode = state.time_in_episode = header.is_first ? 0 : count_up(state.time_in_episode);
  header.time_in_stream = state.time_in_stream = state.last_id == kNoId ? 0 : count_up(state.time_in_stream);
  header.set_unix_time(unix_time);
  save(row_.data(), header);
  state.last_id = header.id;
  state.open = header.is_last == 0;

  link(draft, header.previous);
  if (draft.ids.empty()) draft.ids.push_back({header.id, header.id, 0});
  draft.ids[0].last = header.id;
  draft.append_row(row_, needs_from);
  count_variable_bytes(*schema_, step, draft);
  if (mass) draft.masses.push_back(*mass);
  if (frame_memory_bytes_ > std::max(memory_ / 8, 4 * kMiB)) forget_frames(stream);
}

void Appender::forget_frames(Stream& stream) {
  frame_memory_bytes_ -= stream.frames.bytes();
  stream.frames = {};
}

void Appender::end_episode(std::optional<uint32_t> number) {
  const auto cut = [&](Stream& stream) { streams_changed_ |= std::exchange(stream.state.open, false); };
  if (!number) {
    for (auto& [ignored, stream] : streams_) cut(stream);
  } else if (const auto found = streams_.find(*number); found != streams_.end()) {
    cut(found->second);
  }
}

void Appender::seal() {
  if (!streams_changed_) return;
  auto& drafts = catalog_.drafts;
  Draft& draft = drafts.empty() || drafts.back()->sealed ? open_draft() : *drafts.back();
  draft.heap_floor = std::min(step_address_, reserved_.next_address);
  RecordWriter states;
  states(static_cast<uint32_t>(
      std::ranges::count_if(streams_, [](const auto& item) { return worth_keeping(item.second.state); })));
  for (auto& [number, stream] : streams_) {
    if (worth_keeping(stream.state)) states(stream.state);
    const uint64_t oldest = stream.frames.oldest_address();
    if (oldest == UINT64_MAX) continue;
    // An idle stream must not keep evicted segments on disk.
    const bool stale =
        appended_ - stream.appended_at > catalog_.size() || reserved_.next_address - oldest > kHeapReach;
    if (stale && &stream != appending_) {
      forget_frames(stream);
    } else {
      draft.heap_floor = std::min(draft.heap_floor, oldest);
    }
  }
  draft.streams = std::move(states).seal();
  draft.seal();
  streams_changed_ = false;
}

void Appender::reserve(const Reservation& renewed) {
  seal();
  if (renewed.next_address != reserved_.next_address) {
    for (auto& [number, stream] : streams_) forget_frames(stream);
  }
  reserved_ = renewed;
}

void Appender::discard_drafts() {
  catalog_.drafts.clear();
  streams_changed_ = false;
}

uint64_t Appender::memory_bytes() const {
  if (!schema_) return 0;
  return frame_memory_bytes_ + streams_.size() * (sizeof(Stream) + 64 + 8 * schema_->successors.size()) +
         2 * schema_->scratch_bytes;
}

}  // namespace replaydb
