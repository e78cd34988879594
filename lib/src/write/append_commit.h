#pragma once

#include "fetch/cache.h"
#include "fetch/memory_budget.h"
#include "gather/rows.h"
#include "priority/step_masses.h"
#include "write/live_segments.h"
#include "write/segment_builder.h"

namespace replaydb {

inline constexpr size_t kPriorityUpdatesPerCommit = 128 * kKiB;
inline constexpr size_t kPriorityBytesPerCommit = kPriorityUpdatesPerCommit * sizeof(StepMasses::Update);

// One commit of a handle's oldest sealed write buffers and its priority updates. It appends the steps as
// segments, evicts what no longer fits, and writes the buffers' updated fields. The Committer's thread makes
// and uses it under the commit lock.
class AppendCommit {
 public:
  // `snapshot` is the newest snapshot, and `masses` are up to date with it. The commit copies what it needs
  // of `masses`, so the priorities may be unlocked afterwards.
  AppendCommit(SnapshotRef snapshot, StepMasses& masses, double largest_priority, const MemoryBudget& budget);

  [[nodiscard]] bool empty() const { return write_buffers_.empty() && priority_updates_.seqs.empty(); }
  // Whether the write buffers have updated values, for which the journal must have room.
  [[nodiscard]] bool has_cells() const {
    return std::ranges::any_of(write_buffers_,
                               [](const BufferExtent& extent) { return extent.fill.cells > 0; });
  }
  [[nodiscard]] size_t priority_updates() const { return priority_updates_.seqs.size(); }

  // `image` is a buffer to reuse.
  void write(Edit& edit, const WriterSlot& writer, Cache& cache, SegmentImage& image);

 private:
  void plan_compaction(StepMasses& masses);
  void write_updates(Edit& edit, Rows& rows) const;
  void write_segment(Edit& edit, const WriteBuffer& write_buffer, SegmentImage& image);
  void write_streams(Edit& edit, const WriterSlot& writer) const;
  void write_positions(std::vector<SenderPosition>& senders) const;
  void write_log(Edit& edit) const;

  SnapshotRef snapshot_;
  size_t target_;
  double largest_priority_;
  std::span<const BufferExtent> write_buffers_;
  LogRecord priority_updates_;
  std::optional<LogCompaction> compaction_;
  LogRecord compaction_piece_;
  LiveSegments segments_;
  bool has_written_segment_ = false;
};

}  // namespace replaydb
