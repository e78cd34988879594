#pragma once

#include "sampling/source.h"

namespace replaydb {

// A series of batches. Each is named by a cursor, so what a caller gets does not depend on how far ahead they
// are drawn. Thread-safe.
class BatchSource {
 public:
  struct Drawn {
    Batch batch;
    uint64_t next_cursor;
    std::vector<uint64_t> positions{};  // in a EpochSteps
  };

  virtual ~BatchSource() = default;
  // The first cursor is 0. Nothing at the end. `workers` is as in a Request.
  [[nodiscard]] virtual std::optional<Drawn> draw(uint64_t cursor, size_t workers) const = 0;
  // Whether one that was drawn ahead may still be given out.
  [[nodiscard]] virtual bool is_current(const Drawn& drawn) const = 0;
  // Runs `take`, which gives the caller a batch, once limiters allow.
  virtual std::optional<Batch> admit(const std::function<std::optional<Batch>()>& take) const = 0;
};

// Without a seed in the request, these take one from the source.
std::shared_ptr<const BatchSource> endless_batches(std::shared_ptr<Sampler::Source> source, Request request);
std::shared_ptr<const BatchSource> epoch_batches(Sampler::Source& source,
                                                 std::shared_ptr<const EpochSteps> epoch_steps,
                                                 Request request, bool shuffle);

}  // namespace replaydb
