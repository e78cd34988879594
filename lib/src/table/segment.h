#pragma once

#include "fetch/file_value.h"
#include "lmdb/lmdb_reader.h"

namespace replaydb {

class WriteBuffer;

// A run of steps: a committed segment, or as much of a write buffer as one snapshot sees. Once a Segment is
// in a table or a snapshot, only the Cache changes it, atomically, so any thread may read it.
struct Segment : FileValue, SegmentEntry {
  Segment() = default;
  Segment(SegmentEntry entry, uint64_t offset)
      : FileValue(Kind::segment, entry.serial, offset, entry.heap_offset(), entry.heap_bytes),
        SegmentEntry(std::move(entry)) {}

  [[nodiscard]] const IdSpan* span_of_id(uint64_t id) const {
    for (const IdSpan& span : ids) {
      if (span.holds(id)) return &span;
    }
    return nullptr;
  }
  [[nodiscard]] const HeapSpan* span_of_address(uint64_t address, size_t size) const {
    if (!holes.empty() && !holes.within(address, address + size).empty()) return nullptr;
    for (const HeapSpan& span : heap) {
      if (span.begin <= address && address < span.end && size <= span.end - address) return &span;
    }
    return nullptr;
  }

  // Set if is_buffered(). Such a segment has no serial, salt, spans or directories.
  const WriteBuffer* write_buffer = nullptr;
  bool may_move = false;  // see format_1::segment_may_move()
};

// A SegmentRef need only own a segment that was read for one lookup. Other segments live as long as the
// snapshot, so borrow() refers to them without the cost of counting references.
using SegmentRef = std::shared_ptr<const Segment>;
inline SegmentRef borrow(const Segment& segment) { return {SegmentRef(), &segment}; }

struct RowRef {
  SegmentRef segment;
  uint32_t row = 0;

  explicit operator bool() const { return segment != nullptr; }
  [[nodiscard]] uint64_t seq() const { return segment->first_seq + row; }
};

// Makes a Segment from its entry and from the LMDB value that has its bytes.
inline std::shared_ptr<Segment> make_segment(SegmentEntry entry, const LmdbValue& bytes) {
  auto segment = std::make_shared<Segment>(std::move(entry), bytes.offset);
  segment->may_move = format_1::segment_may_move(bytes.has_own_pages);
  return segment;
}

}  // namespace replaydb
