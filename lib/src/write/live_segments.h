#pragma once

#include <deque>

#include "base/step_set.h"
#include "table/segment_table.h"

namespace replaydb {

// The segments of the live version, in order, while one edit appends, merges and evicts. A block of the table
// stays one run until a change reaches into it, so the cost does not grow with the segments between the ends.
// One thread at a time may use it.
class LiveSegments {
 public:
  LiveSegments() = default;
  explicit LiveSegments(const SegmentTable& table);  // `table` must outlive this object

  void push_back(SegmentRef segment) { runs_.push_back({nullptr, std::move(segment)}); }
  [[nodiscard]] SegmentRef back();  // null if there is none
  // Takes the last segment out of `live`, but not its steps: the caller puts the steps in a new segment.
  void pop_back(Version& live);

  // Advances the live version's first step until the steps fit the root's capacity. Then takes every segment
  // out of the version that has neither a live step nor a frame that a live or uncommitted step refers to.
  void evict(Root& root, const StepSet& dropped = {});

 private:
  friend class SegmentBytes;

  // A whole table block, or a single segment.
  struct Run {
    const TableBlock* block;  // null for a single segment
    SegmentRef segment;

    [[nodiscard]] uint64_t first_serial() const {
      return block != nullptr ? block->summary().first_serial : segment->serial;
    }
    [[nodiscard]] uint64_t last_serial() const {
      return block != nullptr ? block->summary().last_serial : segment->serial;
    }
    [[nodiscard]] uint64_t digest() const {
      return block != nullptr ? block->summary().digest : segment->salt;
    }
    [[nodiscard]] uint64_t end_seq() const {
      return block != nullptr ? block->summary().end_seq : segment->end_seq();
    }
    [[nodiscard]] uint64_t disk_bytes() const {
      return block != nullptr ? block->summary().disk_bytes : segment->disk_bytes();
    }
    [[nodiscard]] std::span<const HeapSpan> heap() const {
      return block != nullptr ? block->summary().heap : segment->heap;
    }
  };

  // Replaces a block by its segments. Returns by how many runs the list has grown.
  size_t split(size_t index);
  // Returns those of `addresses` that the rows of the runs from `first_run` on may refer to.
  [[nodiscard]] SerialSet needed_among(const SerialSet& addresses, size_t first_run) const;
  std::vector<bool> find_needed(const Root& root, size_t& dead);

  const SegmentTable* table_ = nullptr;
  std::deque<Run> runs_;
};

}  // namespace replaydb
