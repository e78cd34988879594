#pragma once

#include "priority/priorities.h"
#include "read/cache.h"
#include "write/segment_builder.h"

namespace replaydb {

inline constexpr size_t kUpdatesPerCommit = 128 * kKiB;
inline constexpr size_t kUpdateBytesPerCommit = kUpdatesPerCommit * sizeof(Priorities::Update);

// One commit of a handle's drafts and priority updates.
class AppendCommit {
 public:
  // Takes stock, under the handle's lock. The catalog's committed part must then stay as it is until
  // finish().
  AppendCommit(const Catalog& catalog, Priorities& priorities, uint64_t memory);

  // Needs no lock. `image` is a buffer to reuse.
  void write(Edit& edit, const WriterSlot& writer, Cache& cache, SegmentImage& image);

  // Under the handle's lock again, once the catalog shows the commit.
  void hand_over_regions(const Catalog& catalog);

  [[nodiscard]] size_t updates() const { return updates_.seqs.size(); }

 private:
  struct Written {
    SegmentEntry entry;
    std::array<std::unique_ptr<Region>, 2> regions;
  };

  void plan_compaction(Priorities& priorities);
  void write_segment(Edit& edit, const Draft& draft, Cache& cache, SegmentImage& image);
  void write_log(Edit& edit);

  const Catalog& catalog_;
  size_t target_;
  double largest_priority_;
  std::vector<const Draft*> drafts_;
  LogRecord updates_;
  std::optional<LogCompaction> compaction_;
  LogRecord compaction_piece_;
  std::vector<const SegmentEntry*> segments_;
  std::deque<Written> written_;
};

}  // namespace replaydb
