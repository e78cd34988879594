#pragma once

#include <deque>

#include "base/thread_pool.h"
#include "base/waiting.h"
#include "codec/frame_decoder.h"
#include "platform/job_limits.h"
#include "remote/sent_batch.h"

namespace replaydb {

// Joins rows of several shards' draw replies into one batch, and decodes their frames straight into the
// batch. It owns the decoding threads and the pool of the batches' arrays. Thread-safe; calls take turns to
// decode.
class Assembler {
 public:
  // The consecutive rows of one reply that go into the batch.
  struct Share {
    const ReceivedReply* reply;
    size_t first_row;
    std::vector<size_t> places;  // each row's index in the batch
  };

  explicit Assembler(size_t idle_bytes) : arrays_(idle_bytes) {}

  // The shares' replies must have passed ReceivedReply::check_alike(). Throws CorruptError if a frame is
  // damaged.
  Batch assemble(std::span<const Share> shares);

 private:
  // A column that is still to be decoded: one share's frame references, and the arrays to decode them into.
  struct PendingColumn {
    const ColumnSpec* column;
    Array refs;
    Array values{};  // the whole batch's values
    Array starts{};  // where each text starts in `values`, if the texts are packed
  };
  struct Worker {
    ListedTiles tiles;
    FrameDecoder decoder{tiles};
  };

  void allocate(Column& batch_column, const PendingColumn& like, size_t rows) const;
  void decode(std::span<const Share> shares, std::span<const std::vector<PendingColumn>> pending,
              size_t row_bytes);
  static void decode_row(FrameDecoder& decoder, std::span<const PendingColumn> columns, size_t row,
                         size_t place);

  const ArrayPool arrays_;
  const size_t cpus_ = std::min(platform::usable_cpus(), 8);
  CallMutex calls_;  // guards the two members below
  std::deque<Worker> workers_;
  ThreadPool pool_;
};

}  // namespace replaydb
