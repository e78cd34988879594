#include "sampling/batch_source.h"

#include "base/permutation.h"
#include "base/waiting.h"

namespace replaydb {
namespace {

class EndlessBatches : public BatchSource {
 public:
  EndlessBatches(std::shared_ptr<Sampler::Source> source, Request request)
      : source_(std::move(source)), request_(std::move(request)), seed_(seed_for(*source_, request_)) {}

  [[nodiscard]] std::optional<Drawn> draw(uint64_t cursor, size_t workers) const override {
    Request request = request_;
    request.seed = Random::derive(seed_, cursor);
    request.workers = workers;
    return Drawn{source_->draw(request), cursor + 1};
  }
  [[nodiscard]] bool is_current(const Drawn& /*drawn*/) const override { return true; }
  std::optional<Batch> admit(const std::function<std::optional<Batch>()>& take) const override {
    return draw_admitted(*source_, request_, [&] { return take().value(); });
  }

 private:
  const std::shared_ptr<Sampler::Source> source_;
  const Request request_;
  const uint64_t seed_;
};

// One rank's batches of one epoch. A cursor counts the rank's steps from its first batch on that were
// returned or found gone. A single rank fills a batch up with later steps in place of those that are gone.
// One of several ranks does not, since it would then end before the others.
class EpochBatches : public BatchSource {
 public:
  EpochBatches(std::shared_ptr<const FixedSteps> fixed_steps, Request request, EpochShare share,
               std::optional<uint64_t> seed)
      : fixed_steps_(std::move(fixed_steps)), request_(std::move(request)), share_(share) {
    if (seed) order_.emplace(fixed_steps_->size(), *seed);
  }

  [[nodiscard]] std::optional<Drawn> draw(uint64_t cursor, size_t workers) const override {
    Request request = request_;
    request.workers = workers;
    const uint64_t skipped = share_.begin_of(share_.start);
    uint64_t next = skipped + cursor;
    if (next == share_.steps) return {};
    const bool is_alone = share_.world_size == 1;
    const uint64_t end = is_alone ? share_.steps : share_.begin_of((next + share_.n - 1) / share_.n + 1);
    std::vector<uint64_t> positions;
    for (;; check_interrupt()) {
      top_up(positions, next, end);
      if (is_alone && positions.size() < (share_.drop_last ? share_.n : 1)) return {};
      if (positions.empty()) {
        fail<NotFoundError>(
            "all steps of a batch were evicted or dropped during the epoch, so the ranks would not get "
            "equally many batches; read a checkpoint, whose steps stay");
      }
      if (auto batch = fixed_steps_->read(positions, request))
        return Drawn{std::move(*batch), next - skipped, std::move(positions)};
      fixed_steps_->keep_live(positions);
    }
  }

  [[nodiscard]] bool is_current(const Drawn& drawn) const override {
    std::vector<uint64_t> live = drawn.positions;
    fixed_steps_->keep_live(live);
    return live.size() == drawn.positions.size();
  }
  std::optional<Batch> admit(const std::function<std::optional<Batch>()>& take) const override {
    return take();
  }

 private:
  void top_up(std::vector<uint64_t>& positions, uint64_t& next, uint64_t end) const {
    for (std::vector<uint64_t> more; positions.size() < share_.n && next < end; check_interrupt()) {
      more.resize(std::min(share_.n - positions.size(), end - next));
      for (uint64_t& position : more) {
        position = next++ * share_.world_size + share_.rank;
        if (order_) position = (*order_)[position];
      }
      fixed_steps_->keep_live(more);
      positions.insert(positions.end(), more.begin(), more.end());
    }
  }

  const std::shared_ptr<const FixedSteps> fixed_steps_;
  const Request request_;
  const EpochShare share_;
  std::optional<Permutation> order_;
};

}  // namespace

EpochShare::EpochShare(uint64_t all_steps, uint64_t batch_steps, const EpochOptions& options)
    : n(batch_steps), rank(options.rank), world_size(options.world_size), drop_last(options.drop_last) {
  require(options.world_size >= 1, "world_size must be at least 1, got {}", options.world_size);
  require(rank < world_size, "rank must be from 0 to {}, got {}", world_size - 1, options.rank);
  require(options.start >= 0, "start must not be negative, got {}", options.start);
  const uint64_t fewest = all_steps / world_size;
  const uint64_t left_over = all_steps % world_size;
  batches = drop_last ? fewest / n : (fewest + (left_over > 0 ? 1 : 0) + n - 1) / n;
  steps = drop_last ? batches * n : fewest + (rank < left_over ? 1 : 0);
  require(fewest >= batches,
          "{} ranks cannot get {} steps in equally many batches of up to {}; pass drop_last=True{}",
          world_size, all_steps, n, fewest > 0 ? ", or take larger batches" : "");
  start = options.start;
  require(start <= batches,
          "start is {}, but the epoch has {} batches; count only those of this epoch and rank", start,
          batches);
}

std::shared_ptr<const BatchSource> endless_batches(std::shared_ptr<Sampler::Source> source, Request request) {
  return std::make_shared<const EndlessBatches>(std::move(source), std::move(request));
}

std::shared_ptr<const BatchSource> epoch_batches(std::shared_ptr<const FixedSteps> fixed_steps,
                                                 Request request, EpochShare share,
                                                 std::optional<uint64_t> seed) {
  return std::make_shared<const EpochBatches>(std::move(fixed_steps), std::move(request), share, seed);
}

}  // namespace replaydb
