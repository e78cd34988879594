#pragma once

#include "sampling/source.h"

namespace replaydb {

// A series of batches: the endless series of batches(), or one epoch. Each batch is named by a cursor, so
// what a caller gets does not depend on how far ahead the batches are drawn. Thread-safe.
class BatchSource {
 public:
  struct Drawn {
    Batch batch;
    uint64_t next_cursor;
    std::vector<uint64_t> positions{};  // for an epoch, the steps' positions in its FixedSteps
  };

  virtual ~BatchSource() = default;
  // Returns the batch at `cursor`, or nothing at the end of the series. The first cursor is 0. `workers` is
  // as in a Request.
  [[nodiscard]] virtual std::optional<Drawn> draw(uint64_t cursor, size_t workers) const = 0;
  // Whether a batch that was drawn ahead may still be given to the caller.
  [[nodiscard]] virtual bool is_current(const Drawn& drawn) const = 0;
  // Runs `take`, which gives the caller a batch, once the rate limiters allow it.
  virtual std::optional<Batch> admit(const std::function<std::optional<Batch>()>& take) const = 0;
};

// Which of an epoch's steps one rank gets, and how they are cut into batches. Plain data.
//
// The rank's step i is step `i * world_size + rank` of the epoch's order, so the ranks' batches together hold
// what a single rank's larger batch would.
struct EpochShare {
  // Throws if the options are wrong, or if the ranks cannot have equally many batches.
  EpochShare(uint64_t all_steps, uint64_t batch_steps, const EpochOptions& options);

  // Returns the rank's first step of a batch. A rank that has a step fewer than others may need to keep one
  // back for the last batch.
  [[nodiscard]] uint64_t begin_of(uint64_t batch) const {
    return std::min(batch * n, steps - (batches - batch));
  }

  uint64_t n;
  uint64_t rank;
  uint64_t world_size;
  bool drop_last;
  uint64_t steps = 0;    // of this rank, the skipped ones included
  uint64_t batches = 0;  // likewise
  uint64_t start = 0;
};

std::shared_ptr<const BatchSource> endless_batches(std::shared_ptr<Sampler::Source> source, Request request);
// Without a seed, the steps come in order.
std::shared_ptr<const BatchSource> epoch_batches(std::shared_ptr<const FixedSteps> fixed_steps,
                                                 Request request, EpochShare share,
                                                 std::optional<uint64_t> seed);

}  // namespace replaydb
