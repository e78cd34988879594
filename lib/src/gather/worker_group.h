#pragma once

#include "base/thread_pool.h"
#include "gather/raw_tiles.h"

namespace replaydb {

// What one thread needs to read a snapshot.
struct Worker {
  explicit Worker(Cache& cache) : rows(cache) {}

  static size_t most_bytes(const Schema& schema) {
    return Fetcher::kArenaBytes + FrameDecoder::most_bytes(schema);
  }

  Rows rows;
  FrameQueue frames{rows};
  RawTiles raw_tiles{rows, frames};
};

// The threads of one call, each with a Worker. Each thread takes a slice of the batch through all stages by
// itself, so that the bytes stay in its core's cache and no thread waits for another between fetches. One
// caller at a time, whose own thread is the first worker.
class WorkerGroup {
 public:
  struct Work {
    size_t items = 0;
    size_t rows_each = 1;   // the rows that an item reads
    size_t bytes_each = 0;  // the bytes that an item writes
    size_t longest_slice = 0;
    bool consecutive = false;  // neighbours share what they read, so they should stay together
    size_t most_workers = SIZE_MAX;
  };

  using Slice = std::function<void(Worker& worker, size_t begin, size_t end)>;

  explicit WorkerGroup(Cache& cache);

  // Switches all workers to `snapshot`, which must outlive all that is read from it. Null detaches them.
  void use(const Snapshot* snapshot);
  [[nodiscard]] Rows& rows() const { return workers_[0]->rows; }
  // Sets the most workers that a call may use, and frees any others with their buffers.
  void set_size(size_t workers);
  [[nodiscard]] size_t helpers() const { return workers_.size() - 1; }

  // Cuts the items into slices, and runs `slice` for each on one of the workers. An exception in a worker is
  // rethrown to the caller.
  void run(const Work& work, const Slice& slice);
  // The budget has room for the KeptRows of only a few calls at a time.
  void allow_kept_rows(bool allowed) { may_keep_rows_ = allowed; }
  [[nodiscard]] bool should_keep_rows() const { return may_keep_rows_; }
  // Ends a call, and returns the sum of its Fetchers' counts.
  Fetcher::Counts finish();

 private:
  [[nodiscard]] size_t cut_into_tasks(const Work& work);

  Cache& cache_;
  const Snapshot* snapshot_ = nullptr;
  size_t size_ = 1;
  double miss_share_ = 1;
  bool may_keep_rows_ = true;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<size_t> task_starts_;
  ThreadPool pool_;
};

}  // namespace replaydb
