#include "remote/sender.h"

#include "base/random.h"
#include "priority/priorities.h"
#include "priority/scale.h"

namespace replaydb {

void check_sent_priorities(const Options& options, std::span<const double> priorities) {
  const auto settings = wanted_priorities(options);
  if (!settings) fail<SchemaError>("a priority needs a store opened with priority_alpha");
  PriorityScale{*settings}.check(priorities);
}

size_t Sender::Stream::earlier_tile_bytes() const {
  size_t total = 0;
  for (const auto& [address, tile] : earlier_tiles) total += tile.size();
  return total;
}

// Each sender starts at a random address, so that a shard cannot mistake one sender's tiles for another's.
Sender::Sender(Options options, size_t request_bytes)
    : options_(std::move(options)),
      request_bytes_(request_bytes),
      id_(Random::entropy()),
      next_address_(Random::entropy() >> 5),
      open_address_(next_address_) {}

void Sender::use_schema(ByteSpan schema) {
  auto sent = decode_record<SentSchema>(schema, "a shard's schema");
  const Lock calls(calls_);
  if (sent == open_.schema) return;
  seal();
  schema_ = sent.decode();
  encoder_.use_schema(*schema_);
  open_.schema = std::move(sent);
}

std::optional<Bytes> Sender::add(AddRequest request, std::optional<std::span<const int64_t>> streams,
                                 bool only_check) {
  const size_t count = request.checked_count();
  if (!request.priorities.empty()) check_sent_priorities(options_, request.priorities);
  const auto skip = streams ? std::make_unique<bool[]>(count) : nullptr;
  if (streams) {
    std::vector<int64_t> sorted(streams->begin(), streams->end());
    std::ranges::sort(sorted);
    for (size_t step = 0; step < count; ++step)
      skip[step] = request.skips(step) || !std::ranges::binary_search(sorted, request.stream_of(step));
    request.skip = {skip.get(), count};
  }
  const Lock calls(calls_);
  require(schema_ != nullptr, "a sender needs its shard's schema");
  if (const auto changed = validate(request, count, *schema_, options_, converter_))
    return encode_record(SentSchema::of(*changed));
  for (size_t step = 0; step < count && !only_check; ++step) {
    if (!request.skips(step)) append(request, step);
    if (open_bytes_ < request_bytes_) continue;
    seal();
    if (step + 1 < count) check_interrupt();
  }
  return {};
}

void Sender::append(const AddRequest& request, size_t step) {
  const std::span<const ColumnBytes> values = converter_.convert(step);
  Stream& stream = streams_[request.stream_of(step)];
  stream.in_request = !schema_->framed.empty();
  // An append request must hold every tile that its steps need, even those that an earlier request sent.
  if (encoder_.encode(values, stream.frames) < open_address_)
    each_needed_tile(stream, [&](uint64_t address, ByteSpan tile) { tiles_.put(address, tile); });
  const bool continues = encoder_.continues_episode(values, stream.frames, stream.open, stream.successors);
  stream.open = !encoder_.ends_episode();
  if (encoder_.memory_bytes() > budget_.frame_memory_limit()) forget_frames(stream);

  const auto index = static_cast<uint32_t>(open_.streams.size());
  encoder_.each_late_cell(values, [&](const EncodedValue& cell) {
    open_.cells.push_back({index, cell.column, {cell.bytes.begin(), cell.bytes.end()}});
    cell_bytes_ += sizeof(SentCell) + cell.bytes.size();
  });
  if (!request.priorities.empty()) {
    open_.priorities.resize(index, NAN);
    open_.priorities.push_back(request.priority_of(step));
  }
  open_.streams.push_back(request.stream_of(step));
  open_.begins_episode.push_back(!continues || (!request.is_first.empty() && request.is_first[step]) ? 1 : 0);
  open_.rows.insert(open_.rows.end(), encoder_.row().begin() + kRowHeaderBytes, encoder_.row().end());
  open_bytes_ = open_.rows.size() + tiles_.bytes() + cell_bytes_ + sizeof(double) * open_.priorities.size() +
                (sizeof(uint32_t) + 1) * open_.streams.size();
  stream.added_at = ++accepted_;
  forget_idle_streams();
}

void Sender::forget_frames(Stream& stream) {
  encoder_.forget(stream.frames);
  encoder_.recount(stream.earlier_tile_bytes(), 0);
  stream.earlier_tiles.clear();
}

// Idle streams' frames would take the memory that busy streams need. The sweep is rare enough to cost O(1) a
// step.
void Sender::forget_idle_streams() {
  constexpr uint64_t kPauseSteps = 256;
  const bool is_crowded = encoder_.memory_bytes() > budget_.frame_memory_limit() / 2;
  if (accepted_ - swept_at_ < streams_.size() + (is_crowded ? 0 : kPauseSteps)) return;
  swept_at_ = accepted_;
  const uint64_t longest_pause = kPauseSteps + 4 * streams_.size();
  for (auto next = streams_.begin(); next != streams_.end();) {
    Stream& stream = next->second;
    const uint64_t pause = accepted_ - stream.added_at;
    const bool is_idle = pause > (stream.open ? longest_pause : 1);
    if (is_idle) forget_frames(stream);
    next = is_idle && !stream.open ? streams_.erase(next) : std::next(next);
  }
}

void Sender::append_tile(ByteSpan tile, size_t /*column*/) {
  tiles_.put(next_address_, tile);
  next_address_ += tile.size();
}

// Visits the tiles that the stream's last step needs, key tiles included.
void Sender::each_needed_tile(const Stream& stream,
                              const std::function<void(uint64_t, ByteSpan)>& visit) const {
  const auto take = [&](uint64_t address) {
    ByteSpan tile = tiles_.find(address);
    if (tile.empty()) tile = stream.earlier_tiles.at(address);
    visit(address, tile);
    return tile;
  };
  for (const StoredPlane& plane : stream.frames.planes) {
    if (plane.oldest_address == UINT64_MAX || plane.channel != 0) continue;
    for (uint64_t address = plane.ref.address; address < plane.ref.address + plane.ref.bytes;) {
      const ByteSpan tile = take(address);
      if (const auto key = Tile::peek_key_link(tile)) take(address - key->distance);
      address += tile.size();
    }
  }
}

void Sender::keep_needed_tiles(Stream& stream) {
  std::map<uint64_t, Bytes> kept;
  const auto keep = [&](uint64_t address, ByteSpan tile) {
    kept.try_emplace(address, tile.begin(), tile.end());
  };
  each_needed_tile(stream, keep);
  for (const std::vector<TileMemory>& of_plane : stream.frames.tiles) {
    for (const TileMemory& memory : of_plane) {
      if (!memory.key_tile.empty()) keep(memory.key_address, memory.key_tile);
    }
  }
  const size_t before = stream.earlier_tile_bytes();
  stream.earlier_tiles = std::move(kept);
  encoder_.recount(before, stream.earlier_tile_bytes());
}

void Sender::seal() {
  if (open_.streams.empty()) return;
  for (const uint32_t number : open_.streams) {
    const auto found = streams_.find(number);
    if (found != streams_.end() && std::exchange(found->second.in_request, false))
      keep_needed_tiles(found->second);
  }
  open_.tiles = tiles_.list();
  sealed_requests_.push_back({accepted_, std::make_shared<const Bytes>(encode_message(open_, open_bytes_))});
  sealed_bytes_ += sealed_requests_.back().bytes->capacity();
  sealed_ = accepted_.load();
  open_ = {std::move(open_.schema), accepted_};
  open_address_ = next_address_;
  open_bytes_ = cell_bytes_ = 0;
  tiles_.clear();
}

void Sender::end_episode(std::optional<uint32_t> number) {
  const Lock calls(calls_);
  if (!number) {
    for (auto& [ignored, stream] : streams_) stream.open = false;
  } else if (const auto found = streams_.find(*number); found != streams_.end()) {
    found->second.open = false;
  }
}

Sender::Dispatch Sender::dispatch(uint64_t stored) {
  const Lock calls(calls_);
  Dispatch next;
  size_t bytes = 0;
  for (size_t i = 0; bytes < request_bytes_; ++i) {
    if (i == sealed_requests_.size()) seal();
    if (i == sealed_requests_.size()) break;
    const SealedRequest& append_request = sealed_requests_[i];
    (append_request.end <= stored ? next.bytes_before : bytes) += append_request.bytes->capacity();
    if (append_request.end <= stored) continue;
    next.append_requests.push_back(append_request.bytes);
    next.is_last = append_request.end == accepted_;
  }
  return next;
}

void Sender::release(uint64_t durable) {
  const Lock calls(calls_);
  for (; !sealed_requests_.empty() && sealed_requests_.front().end <= durable; sealed_requests_.pop_front())
    sealed_bytes_ -= sealed_requests_.front().bytes->capacity();
}

}  // namespace replaydb
