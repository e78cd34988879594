#pragma once

#include "table/key_index.h"
#include "table/segment.h"

namespace replaydb {

// The totals of the consecutive segments in one table block. They are enough to find the block that a lookup
// needs, and to evict, count and check the segments without reading the block. This is plain data, which the
// shared index stores.
struct SegmentSummary {
  uint64_t first_serial = 0;
  uint64_t last_serial = 0;
  SerialSet serials;  // the version's serials from first_serial to last_serial
  uint64_t digest = 0;
  uint64_t fingerprint = 0;  // a hash of the segments' salts and file offsets
  uint64_t last_file_offset = 0;
  uint64_t first_seq = 0;
  uint64_t gapless_from_seq = 0;
  uint64_t end_seq = 0;
  uint64_t disk_bytes = 0;
  uint64_t starts = 0;
  uint16_t longest_episode = 0;
  uint16_t longest_stream = 0;
  bool may_move = false;
  std::array<uint32_t, kLookups.size()> keys{};  // the number of keys in each KeyList
  uint64_t list_bytes = 0;                       // what the segments take in RAM
  std::vector<IdSpan> ids;                       // one span for each block of ids
  std::vector<IdSpan> parents;
  std::vector<HeapSpan> heap;  // joined where they touch
  std::vector<ColumnUse> uses;

  void fields(auto& io) {
    io(first_serial, last_serial, serials, digest, fingerprint, last_file_offset, first_seq, gapless_from_seq,
       end_seq, disk_bytes, starts, longest_episode, longest_stream, may_move, keys, list_bytes, ids, parents,
       heap, uses, member_of_each(uses, &ColumnUse::codecs));
  }

  void append(const Segment& segment);
  [[nodiscard]] uint32_t segments() const { return keys[static_cast<size_t>(Lookup::seq)]; }
  [[nodiscard]] uint64_t memory_bytes() const;
  // Whether the version has these segments and no others between them, and includes all their seqs. A rare
  // false positive shows up later, as a mismatch of the version's digest.
  [[nodiscard]] bool fits(const Version& version) const {
    return first_seq >= version.begin_seq && end_seq <= version.end_seq &&
           version.segments.within(first_serial, last_serial + 1) == serials;
  }
  [[nodiscard]] bool overlaps(const SegmentSummary& other) const {
    return first_serial <= other.last_serial && other.first_serial <= last_serial;
  }
};

inline bool any_holds(std::span<const IdSpan> spans, uint64_t id) {
  return std::ranges::any_of(spans, [&](const IdSpan& span) { return span.holds(id); });
}

// `item` is a segment or a SegmentSummary, whose seqs end at `end_seq`.
bool has_key(const auto& item, uint64_t end_seq, Lookup by, uint64_t key) {
  if (by == Lookup::seq) return item.first_seq <= key && key < end_seq;
  if (by == Lookup::id) return any_holds(item.ids, key);
  return std::ranges::any_of(item.heap,
                             [&](const HeapSpan& span) { return span.begin <= key && key < span.end; });
}

}  // namespace replaydb
