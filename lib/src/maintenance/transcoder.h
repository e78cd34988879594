#pragma once

#include <unordered_map>

#include "base/thread_pool.h"
#include "maintenance/column_copier.h"

namespace replaydb {

// Converts and encodes the large values of a window of steps on all cores, ahead of the one thread that
// writes them in order. Each core takes consecutive steps of a stream, so that they can share frames. The
// transcoder owns its threads and the frames of the latest window. One thread at a time may call it.
class Transcoder {
 public:
  // The arguments must outlive the transcoder.
  Transcoder(Cache& cache, const Snapshot& source, const Schema& destination);
  ~Transcoder();

  // How many steps the next window should have. It is one if no column needs the transcoder.
  [[nodiscard]] size_t window_steps() const { return std::max<size_t>(1, slices_.size() * slice_steps_); }
  void encode(std::span<const RowRef> window);
  // Returns null for a value that the caller must read and encode itself.
  [[nodiscard]] const EncodedFrames* find(size_t step, size_t column) const;

 private:
  class Slice;
  // Consecutive steps of a stream, which share key tiles.
  struct Run {
    uint32_t stream = 0;
    uint64_t next_address = 0;
    uint64_t last_id = kNoId;
    FrameMemory memory{};
  };

  std::vector<size_t> columns_;  // of the destination, in ascending order
  std::vector<std::unique_ptr<Slice>> slices_;
  size_t slice_steps_;
  std::atomic<uint64_t> runs_started_ = 0;
  std::unordered_map<uint32_t, Run> carried_;  // from earlier windows, by stream
  std::vector<EncodedFrames> frames_;          // for each step and each of the columns
  ThreadPool pool_;
};

}  // namespace replaydb
