#pragma once

#include "remote/assembler.h"

// Draws from the shards of a store as from one store. Each row gets a random fraction in [0, 1), and goes to
// the shard whose interval of the total mass holds that fraction. The shard then picks the step. The masses
// are known only once the shards reply, so each shard is asked for the rows that the last draw's masses would
// give it, plus a margin for how far the masses have lately moved. A shard that turns out to owe more rows is
// asked again.
namespace replaydb {

// Owns what one handle keeps between its draws: the forecasts of the shards' masses, and the Assembler.
// Thread-safe.
class ShardSampler {
 public:
  ShardSampler(size_t shards, uint64_t memory) : shards_(shards), assembler_(memory / 4) {}

  // Drops the forecasts, so that later draws do not depend on earlier draws.
  void forget_masses();

 private:
  friend class ShardedDraw;
  // A draw's length, across_episodes and pad. Each kind of draw has masses of its own.
  using Kind = std::tuple<std::optional<int64_t>, bool, bool>;
  struct Forecast {
    std::vector<double> bounds;  // where each shard's interval ends; empty before the first draw
    double drift = 0;            // how far a bound has lately moved from one draw to the next
  };

  const size_t shards_;
  Assembler assembler_;
  Mutex mutex_;
  std::map<Kind, Forecast> forecasts_ GUARDED_BY(mutex_);
};

// A draw of several batches, whose rows are fetched from the shards together. The caller sends
// draw_requests() and passes the replies to take() until no request is left, and then calls next_batches().
// One thread at a time may call it.
class ShardedDraw {
 public:
  using Messages = std::map<size_t, ByteSpan>;  // by shard

  // If the request has a seed, the batches depend only on `seed` and the shards' contents.
  ShardedDraw(std::shared_ptr<ShardSampler> sampler, Request request, size_t batches, uint64_t seed);

  // Returns the message to send to each shard, or no messages once the batches can be made. Throws EmptyError
  // if no shard has anything to draw.
  [[nodiscard]] std::map<size_t, Bytes> draw_requests() const;
  // Borrows the replies' bytes. A shard that was asked and has not replied is left out of the draw. Throws
  // SchemaError if the shards differ in their fields.
  void take(const Messages& replies);
  // Decodes a few small batches or one large batch, so that most rows stay compressed until they are needed.
  // Returns no batches once all have been taken.
  std::vector<Batch> next_batches();

  // Returns the largest priority of any shard, and the shards whose own largest priority is lower.
  [[nodiscard]] std::pair<double, std::vector<size_t>> largest_priority_and_stale_shards() const;

 private:
  [[nodiscard]] ShardSampler::Kind kind() const {
    return {request_.length, request_.across_episodes, request_.pad};
  }
  [[nodiscard]] std::vector<double> bounds() const;
  void ask_by_forecast();
  void note_forecast();
  void assign_rows();
  Batch next_batch();
  void make_global(Batch& batch, size_t shard, std::span<const size_t> places) const;

  const std::shared_ptr<ShardSampler> sampler_;
  const Request request_;
  const uint64_t seed_;
  std::vector<double> fractions_;   // each row's random fraction
  std::vector<size_t> sources_;     // each row's shard, once the masses are known
  std::map<size_t, size_t> asked_;  // by shard, how many rows to ask for next
  std::vector<double> masses_;
  std::vector<std::optional<ReceivedReply>> replies_;
  std::vector<size_t> next_rows_;  // the first unused row of each reply
  size_t rows_taken_ = 0;
};

}  // namespace replaydb
