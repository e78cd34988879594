#pragma once

#include "remote/assembler.h"

// Draws from the shards of a store as from one store. Each row gets a number u from [0, 1), and goes to the
// shard whose part of the total mass holds it; that shard picks the step. The masses are known only once the
// shards answer, so each is asked for the rows that it would get by the last draw's masses, give or take how
// far those have lately moved. A shard that turns out to owe more rows is asked again.
namespace replaydb {

// What one handle keeps between its draws. Thread-safe.
class ShardSampler {
 public:
  ShardSampler(size_t shards, uint64_t memory) : shards_(shards), assembler_(memory / 4) {}

  // From now on, the draws depend on no earlier one.
  void forget_masses();

 private:
  friend class ShardedDraw;
  using Kind = std::tuple<std::optional<int64_t>, bool, bool>;  // of a draw: steps, or which windows
  struct Forecast {
    std::vector<double> bounds;  // where each shard's part ends; none before the first draw
    double drift = 0;            // how far a bound has lately moved from one draw to the next
  };

  const size_t shards_;
  Assembler assembler_;
  Mutex mutex_;
  std::map<Kind, Forecast> forecasts_ GUARDED_BY(mutex_);
};

// Some batches that are fetched together. One thread at a time.
class ShardedDraw {
 public:
  using Messages = std::map<size_t, ByteSpan>;  // by shard

  // If the request has a seed, the batches depend only on `seed` and the shards' contents.
  ShardedDraw(std::shared_ptr<ShardSampler> sampler, Request request, size_t batches, uint64_t seed);

  // What to ask the shards; nothing once the batches can be made. Throws EmptyError if they never can.
  [[nodiscard]] std::map<size_t, Bytes> draw_requests() const;
  // It borrows them. A shard that was asked and has none is left out of the draw. Throws SchemaError if the
  // shards differ in their fields.
  void take(const Messages& replies);
  // A few small ones or a large one, so that most stay compressed until they are needed; none at the end.
  std::vector<Batch> next_batches();

  // The largest priority of any shard, and the shards that have not heard of it.
  [[nodiscard]] std::pair<double, std::vector<size_t>> news() const;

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
  std::vector<double> fractions_;   // for each row
  std::vector<size_t> sources_;     // likewise, once the masses are known
  std::map<size_t, size_t> asked_;  // how many rows of each shard
  std::vector<double> masses_;
  std::vector<std::optional<ReceivedReply>> replies_;
  std::vector<size_t> next_rows_;  // of each answer
  size_t rows_taken_ = 0;
};

}  // namespace replaydb
