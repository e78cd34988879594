#pragma once

#include <atomic>
#include <unordered_map>

#include "base/pages.h"
#include "codec/tile.h"
#include "storage/segment_format.h"

namespace replaydb {

class Region;

enum class Section : uint8_t { rows, heap };  // the directories go with the rows

// A segment as a handle knows it.
struct Segment : SegmentEntry {
  Segment() = default;
  explicit Segment(SegmentEntry entry) : SegmentEntry(std::move(entry)) {}
  ~Segment();
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  void drop(Section section) const;

  uint64_t file_offset = 0;
  uint64_t children_end_seq = 0;  // its streams go on in no segment that starts at or after this
  bool is_draft = false;
  bool may_move = false;  // it lies in a tree page: release 0.1 did not pad a copy for larger pages
  mutable std::array<std::atomic<Region*>, 2> cached{};  // owned
};

// Steps of this handle that are not committed yet. Rows have no checksums, and directories are missing.
// Once sealed it does not change, except for `first_seq` when another writer commits first.
struct Draft : Segment {
  Draft(const PagePool& pool, size_t target_bytes, size_t bytes_per_row, uint64_t address);

  [[nodiscard]] uint64_t bytes() const {
    return used_bytes() + kContinuationBytes * continuations.size() + streams.size();
  }
  [[nodiscard]] bool full() const { return bytes() >= target || rows == kMaxSegmentRows; }
  [[nodiscard]] std::byte* row(uint32_t index) const { return row_data.get() + size_t{index} * row_bytes; }
  void append_tile(ByteSpan tile, size_t leaf);
  // `needs_from` is the oldest address that the row refers to.
  void append_row(ByteSpan row, uint64_t needs_from);
  LeafUse& use(size_t leaf);
  void seal();

  static constexpr size_t kContinuationBytes = 48;

  size_t target;
  std::shared_ptr<std::byte> row_data;
  std::shared_ptr<std::byte> heap_data;
  std::unordered_map<uint64_t, uint32_t> continuations;  // a previous step's id, and the row that follows it
  std::vector<float> masses;                             // of the last rows, if the store has priorities
  uint64_t number = 0;
  bool sealed = false;
  Bytes streams;            // every stream's, when it was sealed
  uint64_t heap_floor = 0;  // no later row refers to an address before this
};

// A read that failed a check. It is damage only if the segment is still in the store.
struct SegmentError : CorruptError {
  SegmentError(const std::string& what, uint64_t segment) : CorruptError(what), serial(segment) {}
  uint64_t serial;
};

[[noreturn]] void fail_segment(const Segment& segment, std::string_view what);

struct RowRef {
  const Segment* segment = nullptr;
  uint32_t row = 0;

  explicit operator bool() const { return segment != nullptr; }
  [[nodiscard]] uint64_t seq() const { return segment->first_seq + row; }
};

}  // namespace replaydb
