#include "sampling/batch_source.h"

#include "base/random.h"
#include "base/waiting.h"

namespace replaydb {
namespace {

uint64_t seed_for(Sampler::Source& source, const Request& request) {
  return request.seed ? *request.seed : first_store(source)->seeds.take().derived();
}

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

// A random order of the numbers below `size` that takes no memory: a Feistel network over the next power of
// four, applied again while it leads past the end.
class Permutation {
 public:
  Permutation(uint64_t size, uint64_t seed)
      : size_(size), half_bits_(std::max<int>((std::bit_width(size) + 1) / 2, 4)) {
    for (uint64_t round = 0; uint64_t & key : keys_) key = Random::derive(seed, round++);
  }

  uint64_t operator[](uint64_t index) const {
    const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
    do {
      uint64_t left = index >> half_bits_;
      uint64_t right = index & mask;
      for (const uint64_t key : keys_)
        left = std::exchange(right, left ^ (Random::scramble(key + right) & mask));
      index = left << half_bits_ | right;
    } while (index >= size_);
    return index;
  }

 private:
  uint64_t size_;
  int half_bits_;
  std::array<uint64_t, 6> keys_{};
};

// The batches of one epoch. A cursor counts the positions that were returned or skipped.
class EpochBatches : public BatchSource {
 public:
  EpochBatches(std::shared_ptr<const EpochSteps> epoch_steps, Request request, std::optional<uint64_t> seed)
      : epoch_steps_(std::move(epoch_steps)), request_(std::move(request)) {
    if (seed) order_.emplace(epoch_steps_->size(), *seed);
  }

  [[nodiscard]] std::optional<Drawn> draw(uint64_t cursor, size_t workers) const override {
    Request request = request_;
    request.workers = workers;
    std::vector<uint64_t> positions;
    for (;; check_interrupt()) {
      top_up(positions, cursor);
      if (positions.empty()) return {};
      if (auto batch = epoch_steps_->read(positions, request))
        return Drawn{std::move(*batch), cursor, std::move(positions)};
      epoch_steps_->keep_live(positions);
    }
  }

  [[nodiscard]] bool is_current(const Drawn& drawn) const override {
    std::vector<uint64_t> live = drawn.positions;
    epoch_steps_->keep_live(live);
    return live.size() == drawn.positions.size();
  }
  std::optional<Batch> admit(const std::function<std::optional<Batch>()>& take) const override {
    return take();
  }

 private:
  void top_up(std::vector<uint64_t>& positions, uint64_t& cursor) const {
    for (std::vector<uint64_t> more; std::ssize(positions) < request_.n && cursor < epoch_steps_->size();
         check_interrupt()) {
      more.resize(std::min<uint64_t>(request_.n - positions.size(), epoch_steps_->size() - cursor));
      for (uint64_t& position : more) position = order_ ? (*order_)[cursor++] : cursor++;
      epoch_steps_->keep_live(more);
      positions.insert(positions.end(), more.begin(), more.end());
    }
  }

  const std::shared_ptr<const EpochSteps> epoch_steps_;
  const Request request_;
  std::optional<Permutation> order_;
};

}  // namespace

std::shared_ptr<const BatchSource> endless_batches(std::shared_ptr<Sampler::Source> source, Request request) {
  return std::make_shared<const EndlessBatches>(std::move(source), std::move(request));
}

std::shared_ptr<const BatchSource> epoch_batches(Sampler::Source& source,
                                                 std::shared_ptr<const EpochSteps> epoch_steps,
                                                 Request request, bool shuffle) {
  const auto seed = shuffle ? std::optional(seed_for(source, request)) : std::nullopt;
  return std::make_shared<const EpochBatches>(std::move(epoch_steps), std::move(request), seed);
}

}  // namespace replaydb
