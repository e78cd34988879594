#pragma once

#include <deque>

#include "base/thread_pool.h"
#include "base/waiting.h"
#include "codec/frame_decoder.h"
#include "remote/sent_batch.h"

namespace replaydb {

// Puts rows of several shards' answers into one batch, and decodes their frames straight into it. It owns the
// threads that help with that, and the pool of the batches' arrays. Thread-safe; calls take turns.
class Assembler {
 public:
  struct Share {
    const ReceivedReply* reply;
    size_t first_row;
    std::vector<size_t> places;  // in the batch, of that row and the next ones
  };

  explicit Assembler(size_t idle_bytes) : arrays_(idle_bytes) {}

  // Their answers must be alike. Throws CorruptError if a frame is damaged.
  Batch assemble(std::span<const Share> shares);

 private:
  // One share's references to the frames of one column.
  struct Undone {
    const ColumnSpec* column;
    Array refs;
    Array values{};  // of the batch
    Array starts{};  // likewise, if its texts are packed
  };
  struct Worker {
    ListedTiles tiles;
    FrameDecoder decoder{tiles};
  };

  void allocate(Column& column, const Undone& like, size_t rows) const;
  void decode(std::span<const Share> shares, std::span<const std::vector<Undone>> undone, size_t row_bytes);
  static void decode_row(FrameDecoder& decoder, std::span<const Undone> columns, size_t row, size_t place);

  const ArrayPool arrays_;
  const size_t cpus_ = std::min(platform::usable_cpus(), 8);
  CallMutex calls_;  // for these two
  std::deque<Worker> workers_;
  ThreadPool pool_;
};

}  // namespace replaydb
