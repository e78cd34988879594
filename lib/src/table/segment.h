#pragma once

#include <atomic>
#include <memory>

#include "lmdb/lmdb_reader.h"
#include "snapshot/write_buffer.h"

namespace replaydb {

class Region;

enum class Section : uint8_t { rows, heap };  // the directories go with the rows

// A committed segment or overlay, or the part of a write buffer that one snapshot has. Once it is in a table
// or a snapshot only the Cache changes it, so any thread may read it.
struct Segment : SegmentEntry, std::enable_shared_from_this<Segment> {
  Segment() = default;
  Segment(SegmentEntry entry, uint64_t offset) : SegmentEntry(std::move(entry)), file_offset(offset) {}
  ~Segment();
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  [[nodiscard]] uint64_t section_start(Section section) const {
    return section == Section::rows ? 0 : heap_offset();
  }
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

  uint64_t file_offset = 0;
  const WriteBuffer* write_buffer = nullptr;  // then it has no serial, salt, spans or directories
  std::array<const std::byte*, 2> in_ram{};   // each Section of a write buffer, or the tiles of a blob
  bool is_overlay = false;
  bool may_move = false;      // it lies in a tree page: release 0.1 did not pad a copy for larger pages
  bool is_cacheable = false;  // in RAM beyond one lookup, so that caching its bytes pays
  mutable std::array<std::atomic<Region*>, 2> cached{};  // owned
};

// It counts references only to a segment that was read for one lookup. The others live as long as the
// snapshot.
using SegmentRef = std::shared_ptr<const Segment>;
inline SegmentRef borrow(const Segment& segment) { return {SegmentRef(), &segment}; }

struct RowRef {
  SegmentRef segment;
  uint32_t row = 0;

  explicit operator bool() const { return segment != nullptr; }
  [[nodiscard]] uint64_t seq() const { return segment->first_seq + row; }
};

// A read that failed a check. It is damage only if the segment is still in the store, and in that place.
struct SegmentError : CorruptError {
  SegmentError(const std::string& what, const Segment& segment)
      : CorruptError(what), serial(segment.serial), file_offset(segment.file_offset) {}
  uint64_t serial;
  uint64_t file_offset;
};

[[noreturn]] void fail_segment(const Segment& segment, std::string_view what);

// The store has moved past what a read needs, so the read must start again on a newer snapshot.
struct StaleSnapshot : std::exception {};

// From an entry in LMDB, and the value that has its bytes.
std::shared_ptr<Segment> make_segment(SegmentEntry entry, const Stored& bytes);

}  // namespace replaydb
