#pragma once

#include <memory>
#include <span>

#include "base/pages.h"
#include "base/thread_pool.h"
#include "read/announcer.h"
#include "read/frame_decoder.h"
#include "read/rows.h"

namespace replaydb {

inline constexpr int64_t kPadding = -1;  // in place of a seq

// Builds the arrays of a batch from steps named by seq, in the view that `rows` uses. It owns the threads
// that decode for it. One caller at a time.
class Gatherer {
 public:
  struct Outputs {
    int64_t* ids = nullptr;  // may be the seqs themselves
    bool* is_first = nullptr;
  };

  Gatherer(Rows& rows, const ArrayPool& arrays) : rows_(rows), arrays_(arrays) {}

  // One column per leaf, with the leading axes `lead`, whose product is the number of seqs.
  std::vector<Column> gather(std::span<const int64_t> seqs, const Shape& lead, std::span<const size_t> leaves,
                             Outputs outputs);

  // Starts the disk on those rows, if it is needed.
  void expect_rows(std::span<const int64_t> seqs);
  // Call it before reading each expected row in turn. Fetching a few rows ahead hides the memory's latency;
  // asking for all of them at once overflows the CPU's queue.
  [[gnu::always_inline]] void look_ahead(size_t index) const {
    constexpr size_t kRowsAhead = 8;
    const size_t end = std::min(index + kRowsAhead + 1, located_.size());
    const size_t size = row_bytes_;
    for (size_t i = index == 0 ? 0 : index + kRowsAhead; i < end; ++i) {
      if (located_[i].cached != nullptr) prefetch({located_[i].cached, size});
    }
  }

  void set_workers(size_t workers) { workers_ = workers; }
  // Lets go of all that it found in the view, and returns the cache's hits and misses since the last call.
  std::pair<uint64_t, uint64_t> finish();

 private:
  struct Target {
    const Leaf* leaf;
    std::byte* values;
    size_t stride;
    int64_t* lengths;
    bool* present;
  };
  struct PlainTarget {  // one memcpy from the row
    std::byte* values;
    size_t offset;
    size_t bytes;
  };
  struct Located {
    Located(Rows& rows, int64_t seq) : place(seq == kPadding ? RowRef{} : rows.at(seq)) {}
    RowRef place;
    const std::byte* cached = nullptr;  // the row, unchecked, if it is in RAM
  };
  struct FrameJob {
    const Leaf* leaf;
    const SegmentRef* owner;  // in located_
    size_t refs;              // in refs_
    std::byte* out;
  };

  std::vector<Column> allocate(std::span<const int64_t> seqs, const Shape& lead,
                               std::span<const size_t> leaves);
  void locate(std::span<const int64_t> seqs);
  const std::byte* fetch_located(size_t index);
  void copy_leaf(const Target& target, size_t index, const std::byte* row, const SegmentRef& owner);
  void expect_frames();
  void decode_frames();

  Rows& rows_;
  const ArrayPool& arrays_;
  size_t workers_ = 1;
  size_t row_bytes_ = 0;
  ThreadPool pool_;
  Announcer announcer_;
  bool missed_frames_ = true;
  std::vector<std::unique_ptr<FrameDecoder>> decoders_;
  std::vector<Target> targets_;
  std::vector<PlainTarget> plain_targets_;
  std::vector<Located> located_;
  std::vector<FrameJob> jobs_;
  std::vector<size_t> task_starts_;  // in jobs_
  size_t task_bytes_ = 0;
  Bytes refs_;
};

// Throws std::invalid_argument if a batch of that many steps would be larger than the machine's memory.
void check_batch_fits(const Schema& schema, std::span<const size_t> leaves, uint64_t steps);

}  // namespace replaydb
