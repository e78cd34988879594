#include "write/eviction.h"

namespace replaydb {
namespace {

// Of the first `dead` segments, which are still needed.
std::vector<bool> find_needed(const Root& root, std::span<const SegmentEntry* const> segments, size_t dead) {
  std::vector<bool> needed(dead);
  std::vector<std::pair<const HeapSpan*, size_t>> spans;
  for (size_t i = 0; i < dead; ++i) {
    for (const HeapSpan& span : segments[i]->heap) {
      if (span.begin < span.end) spans.emplace_back(&span, i);
    }
  }
  if (spans.empty()) return needed;
  const auto end_of = [](const auto& item) { return item.first->end; };
  std::ranges::sort(spans, {}, end_of);
  const auto mark = [&](uint64_t from, uint64_t to) {
    for (auto item = std::ranges::upper_bound(spans, from, {}, end_of);
         item != spans.end() && item->first->begin < to; ++item) {
      needed[item->second] = true;
    }
  };
  for (const WriterSlot& slot : root.writers) {
    if (slot.heap_floor < slot.heap_end) mark(slot.heap_floor, slot.heap_end);
  }
  for (const SegmentEntry* segment : segments.subspan(dead)) {
    for (const HeapSpan& span : segment->heap) {
      if (span.needs_from < span.begin) mark(span.needs_from, span.begin);
    }
  }
  return needed;
}

}  // namespace

uint64_t evict(Root& root, std::span<const SegmentEntry* const> segments) {
  Version& live = root.live;
  live.begin_seq =
      std::max(live.begin_seq, live.end_seq - std::min(live.end_seq, root.capacity.value_or(UINT64_MAX)));
  const uint64_t limit = root.max_disk.value_or(UINT64_MAX);
  uint64_t bytes = 0;
  for (const SegmentEntry* segment : segments) bytes += segment->disk_bytes();
  size_t dead = 0;
  std::vector<bool> needed;
  uint64_t needed_bytes = 0;
  for (;; live.begin_seq = segments[dead]->end_seq()) {
    for (; dead < segments.size() && segments[dead]->end_seq() <= live.begin_seq; ++dead)
      bytes -= segments[dead]->disk_bytes();
    // The newest steps stay, whatever they take.
    const bool last = dead == segments.size() || segments[dead]->end_seq() == live.end_seq;
    if (bytes > limit && !last) continue;
    needed = find_needed(root, segments, dead);
    needed_bytes = 0;
    for (size_t i = 0; i < dead; ++i) needed_bytes += needed[i] ? segments[i]->disk_bytes() : 0;
    if (last || bytes + needed_bytes <= limit) break;
  }
  SerialSet gone;
  for (size_t i = 0; i < dead; ++i) {
    if (needed[i]) continue;
    live.digest ^= segments[i]->salt;
    const uint64_t from = i == 0 ? 0 : segments[i - 1]->serial + 1;
    gone.add(SerialSet::between(from, i + 1 < segments.size() ? segments[i + 1]->serial : UINT64_MAX));
  }
  live.segments = live.segments.without(gone);
  return bytes + needed_bytes;
}

}  // namespace replaydb
