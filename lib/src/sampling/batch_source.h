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
    std::vector<uint64_t> positions{};  // for an epoch, the steps' positions in its EpochSteps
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

// If the request has no seed, these functions take a seed from the source's first store.
std::shared_ptr<const BatchSource> endless_batches(std::shared_ptr<Sampler::Source> source, Request request);
std::shared_ptr<const BatchSource> epoch_batches(Sampler::Source& source,
                                                 std::shared_ptr<const EpochSteps> epoch_steps,
                                                 Request request, bool shuffle);

}  // namespace replaydb
