#include "read/frame_queue.h"

namespace replaydb {

void FrameQueue::clear() {
  jobs_.clear();
  refs_.clear();
}

void FrameQueue::enqueue(const Leaf& leaf, const std::byte* refs, const SegmentRef& owner, std::byte* out) {
  jobs_.push_back({&leaf, &owner, refs_.size(), out});
  refs_.insert(refs_.end(), refs, refs + leaf.planes * sizeof(FrameRef));
}

// It takes as much of the range as its segment has.
bool FrameQueue::want(uint64_t address, size_t size, const SegmentRef& near) {
  const auto [segment, offset] = rows_.finder().heap_at(address, 1, near);
  return segment && rows_.fetcher().want({*segment, Section::heap, offset,
                                          std::min<size_t>(size, segment->heap_bytes - offset)});
}

void FrameQueue::plan_tiles(const Job& job, Purpose purpose) {
  const Leaf& leaf = *job.leaf;
  const Segment& owner = **job.owner;
  const bool single = leaf.single_tile(kTileBytes);
  for (size_t plane = 0; plane < leaf.planes; ++plane) {
    const auto ref = load<FrameRef>(&refs_[job.refs + plane * sizeof(FrameRef)]);
    if (single) {
      const auto recent = std::span(planned_).last(std::min<size_t>(planned_.size(), 2 * leaf.planes));
      if (std::ranges::find(recent, uint64_t{ref.address}, &PlannedTile::address) != recent.end()) continue;
      if (want(ref.address, ref.bytes, *job.owner)) planned_.push_back({ref.address, ref.bytes, job.owner});
      continue;
    }
    // Only the tiles' own headers say how long such a frame is, so that is a guess from its segment.
    const size_t likely = std::min<size_t>(ref.bytes + (ref.bytes / kTileBytes + 1) * sizeof(TileHeader),
                                           kKiB + 2 * size_t{owner.heap_bytes} / owner.rows);
    want(ref.address, purpose == Purpose::fetch ? std::min(likely, 16 * kKiB) : likely, *job.owner);
  }
}

void FrameQueue::plan_keys() {
  uint64_t last_key = UINT64_MAX;
  for (const auto [address, size, owner] : planned_) {
    const auto [segment, offset] = rows_.finder().heap_at(address, size, *owner);
    const std::byte* tile =
        segment ? rows_.fetcher().at_hand({*segment, Section::heap, offset, size}) : nullptr;
    const auto link = tile != nullptr ? Tile::guess_key({tile, size}) : std::nullopt;
    if (link && std::exchange(last_key, address - link->distance) != address - link->distance)
      want(last_key, link->tile_bytes, segment);
  }
}

void FrameQueue::announce_from(size_t first_job) {
  planned_.clear();
  for (const Job& job : std::span(jobs_).subspan(first_job)) plan_tiles(job, Purpose::announce);
  rows_.fetcher().announce();
}

void FrameQueue::decode() {
  if (jobs_.empty()) return;
  Fetcher& fetcher = rows_.fetcher();
  decoder_.forget_outputs();
  bool announced = false;
  for (size_t first = 0, end = 0; first < jobs_.size(); first = end) {
    fetcher.drop_fetched();
    // The disk then works on the later plans while this one is decoded.
    if (fetcher.cold() && !std::exchange(announced, true)) announce_from(first);
    planned_.clear();
    // A next_X stays with its X, whose frames it mostly has.
    while (end < jobs_.size() && (!fetcher.plan_is_full() || jobs_[end].owner == jobs_[end - 1].owner))
      plan_tiles(jobs_[end++], Purpose::fetch);
    fetcher.fetch();
    plan_keys();
    fetcher.fetch();
    for (const Job& job : std::span(jobs_).subspan(first, end - first))
      decoder_.decode(*job.leaf, &refs_[job.refs], *job.owner, false, job.out);
  }
}

}  // namespace replaydb
