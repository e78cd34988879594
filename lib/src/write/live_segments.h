#pragma once

#include <deque>

#include "base/step_set.h"
#include "table/segment_table.h"

namespace replaydb {

// The segments of the live version, in order, while one edit appends, merges and evicts. A block of the table
// counts as one part until a change reaches into it, so the cost does not grow with the segments between the
// ends. One thread at a time.
class LiveSegments {
 public:
  LiveSegments() = default;
  explicit LiveSegments(const SegmentTable& table);  // which must outlive it

  void push_back(SegmentRef segment) { runs_.push_back({nullptr, std::move(segment)}); }
  [[nodiscard]] SegmentRef back();  // null if there is none
  // Takes the last segment out of `live`, but not its steps: the caller puts those in a new one.
  void pop_back(Version& live);

  // Moves the live version's first step until the root's capacity holds, and takes the segments out of it
  // that have no live step and no frame that a live or uncommitted step refers to.
  void evict(Root& root, const StepSet& dropped = {});

 private:
  friend class SegmentBytes;

  struct Run {
    const TableBlock* block;  // or else the segment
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

  size_t split(size_t index);  // returns how many parts it added
  // Those of the addresses that the rows from that part on may refer to.
  [[nodiscard]] SerialSet needed_among(const SerialSet& addresses, size_t first_run) const;
  std::vector<bool> find_needed(const Root& root, size_t& dead);

  const SegmentTable* table_ = nullptr;
  std::deque<Run> runs_;
};

}  // namespace replaydb
