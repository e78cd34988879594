#include "table/segment_summary.h"

#include "base/random.h"

namespace replaydb {
namespace {

constexpr uint64_t kAllocationBytes = 24;  // what malloc adds, on average

void widen(std::vector<IdSpan>& spans, const IdSpan& more) {
  const auto found = std::ranges::find(spans, more.first >> kIdBlockBits,
                                       [](const IdSpan& span) { return span.first >> kIdBlockBits; });
  IdSpan& span = found != spans.end() ? *found : spans.emplace_back(IdSpan{more.first, more.last});
  span.first = std::min(span.first, more.first);
  span.last = std::max(span.last, more.last);
}

void extend(std::vector<HeapSpan>& spans, const HeapSpan& more) {
  const auto found = std::ranges::find(spans, more.begin, &HeapSpan::end);
  if (found == spans.end()) return spans.push_back({more.begin, more.end, more.needs_from});
  found->end = more.end;
  found->needs_from = std::min(found->needs_from, more.needs_from);
}

uint64_t bytes_with_lists(const auto& item) {
  const auto bytes = [](const auto& list) { return kAllocationBytes + list.capacity() * sizeof(list[0]); };
  return sizeof item + 2 * kAllocationBytes + bytes(item.ids) + bytes(item.parents) + bytes(item.heap) +
         bytes(item.uses);
}

}  // namespace

void SegmentSummary::append(const Segment& segment) {
  if (segments() == 0) {
    first_serial = segment.serial;
    first_seq = segment.first_seq;
  }
  if (segment.first_seq != end_seq) gapless_from_seq = segment.first_seq;
  last_serial = segment.serial;
  last_file_offset = segment.file_offset;
  end_seq = segment.end_seq();
  digest ^= segment.salt;
  fingerprint = Random::derive(fingerprint ^ segment.salt, segment.file_offset);
  disk_bytes += segment.disk_bytes();
  starts += segment.starts;
  longest_episode = std::max(longest_episode, segment.longest_episode);
  longest_stream = std::max(longest_stream, segment.longest_stream);
  may_move |= segment.may_move;
  auto& [seq_keys, id_keys, address_keys] = keys;
  seq_keys += 1;
  id_keys += segment.ids.size();
  list_bytes += bytes_with_lists(segment) +
                24 * (3 + segment.ids.size() + segment.heap.size() + segment.holes.ranges.size());
  for (const IdSpan& span : segment.ids) widen(ids, span);
  for (const IdSpan& span : segment.parents) widen(parents, span);
  for (const HeapSpan& span : segment.heap) {
    address_keys += span.begin < span.end ? 1 : 0;
    extend(heap, span);
  }
  for (const ColumnUse& use : segment.uses) add_use(uses, use);
}

uint64_t SegmentSummary::memory_bytes() const {
  return bytes_with_lists(*this) + kAllocationBytes + serials.ranges.size() * sizeof(SerialSet::Range);
}

}  // namespace replaydb
