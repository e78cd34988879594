#include "gather/frame_queue.h"

namespace replaydb {
namespace {

// The most that is planned of one frame, so that its key tiles fit the Fetcher's arena too. The rest is read
// tile by tile.
constexpr size_t kLongestFetch = 3 * kLargestTile;
constexpr size_t kLongestGuess = 16 * kKiB;

}  // namespace

void FrameQueue::start(TileSet* tile_set, std::span<std::byte> buffer) {
  buffer_ = buffer;
  tile_set_ = tile_set;
  if (tile_set != nullptr) collected_frames_.clear();
  jobs_.clear();
  refs_.clear();
}

void FrameQueue::enqueue(const ColumnSpec& column, const std::byte* refs, const SegmentRef& owner,
                         Output out) {
  jobs_.push_back({&column, &owner, refs_.size(), out});
  refs_.insert(refs_.end(), refs, refs + column.planes * sizeof(FrameRef));
}

// Plans a range of addresses, which may continue in the next segments. Returns false if all of it is in RAM.
bool FrameQueue::want(uint64_t address, size_t size, const SegmentRef& near) {
  bool wanted = false;
  for (const uint64_t end = address + size; address < end;) {
    const auto [segment, offset] = rows_.finder().heap_at(address, 1, near);
    if (!segment) break;
    const size_t part = std::min<size_t>(end - address, segment->heap_bytes - offset);
    wanted |= rows_.fetcher().want({*segment, Section::heap, offset, part});
    address += part;
  }
  return wanted;
}

void FrameQueue::plan_frames(const Job& job, Purpose purpose) {
  const ColumnSpec& column = *job.column;
  const Segment& owner = **job.owner;
  for (size_t plane = 0; plane < column.planes; ++plane) {
    const FrameRef ref = FrameRef::at(&refs_[job.refs], plane);
    const auto recent =
        std::span(planned_).last(std::min<size_t>({planned_.size(), 2 * column.planes, 2 * kMaxPlanes}));
    if (std::ranges::find(recent, uint64_t{ref.address}, &PlannedFrame::address) != recent.end()) continue;
    size_t size = ref.bytes;
    if (!ref.has_stored_size(column)) {
      // Only the tiles' own headers say how long such a frame is, so its size is guessed from the segment's
      // average.
      size = std::min<size_t>(size + (size / kCutBytes + 1) * sizeof(TileHeader),
                              kKiB + 2 * size_t{owner.heap_bytes} / owner.rows);
    }
    if (purpose == Purpose::fetch)
      size = std::min(size, ref.has_stored_size(column) ? kLongestFetch : kLongestGuess);
    if (want(ref.address, size, *job.owner))
      planned_.push_back({ref.address, ref.has_stored_size(column) ? size : 0, job.owner});
  }
}

void FrameQueue::plan_key_tiles() {
  uint64_t last_key_tile = UINT64_MAX;
  for (const auto [begin, size, owner] : planned_) {
    for (uint64_t address = begin; address < begin + size;) {
      constexpr size_t kPrefix = prefix_bytes(Codec::patch);
      const auto [segment, offset] = rows_.finder().heap_at(address, kPrefix, *owner);
      const std::byte* tile =
          segment ? rows_.fetcher().find_in_ram({*segment, Section::heap, offset, kPrefix}) : nullptr;
      if (tile == nullptr) break;
      const auto link = Tile::peek_key_link({tile, kPrefix});
      if (link && std::exchange(last_key_tile, address - link->distance) != address - link->distance)
        want(last_key_tile, link->tile_bytes, segment);
      address += sizeof(TileHeader) + load<TileHeader>(tile).payload_bytes;
    }
  }
}

void FrameQueue::read_ahead_from(size_t first_job) {
  planned_.clear();
  for (const Job& job : std::span(jobs_).subspan(first_job)) plan_frames(job, Purpose::read_ahead);
  rows_.fetcher().read_ahead();
}

void FrameQueue::finish(const ColumnSpec& column, StoredValue value, const SegmentRef& owner, Output out) {
  const std::byte* refs = value.bytes;
  tiles_.read_frames(owner, value.blob, [&] {
    if (out.resized != nullptr) return decode_resized(column, refs, out);
    if (tile_set_ == nullptr) return decoder_.decode(column, refs, false, out.bytes);
    for (size_t plane = 0; plane < column.planes; ++plane) {
      const FrameRef ref = FrameRef::at(refs, plane);
      if (!collected_frames_.insert(ref.address).second) continue;
      decoder_.tiles().each_needed({column, ref},
                                   [&](uint64_t address, const Tile& tile, TileSource::Purpose) {
                                     tile_set_->put(address, tile.bytes());
                                   });
    }
  });
}

void FrameQueue::decode_resized(const ColumnSpec& column, const std::byte* refs, Output out) {
  const auto& shrunken = out.resized->shrunken;
  const bool shrinks = shrunken && decoder_.is_all_bands(column, refs);
  const ColumnSpec& decoded = shrinks ? shrunken->column : column;
  const Reducer& reducer = shrinks ? shrunken->reducer : out.resized->reducer;
  const size_t length = column.variable() ? load<FrameRef>(refs).bytes / column.bytes : 1;
  const auto value = buffer_.subspan(reducer.scratch_bytes(), length * decoded.sampled_bytes());
  decoder_.decode(decoded, refs, false, value.data());
  decoder_.forget_outputs();
  reducer.reduce(value, out.bytes, buffer_.data());
}

void FrameQueue::resize(const ColumnSpec& column, const std::byte* stored, Output out) {
  const Reducer& reducer = out.resized->reducer;
  const auto value = buffer_.subspan(reducer.scratch_bytes(), column.sampled_bytes());
  cast_items(column.stored_dtype, stored, column.dtype(), value.data(), column.items);
  reducer.reduce(value, out.bytes, buffer_.data());
}

void FrameQueue::decode_blob(const ColumnSpec& column, const StoredValue& value, Output out) {
  decoder_.forget_outputs();
  finish(column, value, nullptr, out);
}

void FrameQueue::decode() {
  if (jobs_.empty()) return;
  Fetcher& fetcher = rows_.fetcher();
  decoder_.forget_outputs();
  bool has_read_ahead = false;
  for (size_t first = 0, end = 0; first < jobs_.size(); first = end) {
    fetcher.drop_fetched();
    // Reading ahead lets the disk work on the later plans while the first is decoded.
    if (fetcher.cold() && !std::exchange(has_read_ahead, true)) read_ahead_from(first);
    planned_.clear();
    // The values of one step stay in one plan, since next_X shares most of its frames with X.
    while (end < jobs_.size() && (!fetcher.plan_is_full() || jobs_[end].owner == jobs_[end - 1].owner))
      plan_frames(jobs_[end++], Purpose::fetch);
    fetcher.fetch();
    plan_key_tiles();
    fetcher.fetch();
    for (const Job& job : std::span(jobs_).subspan(first, end - first))
      finish(*job.column, {&refs_[job.refs]}, *job.owner, job.out);
  }
}

}  // namespace replaydb
