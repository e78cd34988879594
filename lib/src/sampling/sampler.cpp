
#include <cmath>

#include "base/fail.h"
#include "sampling/draw.h"
#include "sampling/source.h"

// Implements the public Sampler's draws and updates, and the functions that source.h declares.
namespace replaydb {
namespace {

Request common_request(int64_t n, const auto& options) {
  require(n >= 1 && std::cmp_less_equal(n, kMaxCallSteps), "n must be from 1 to {}, got {}", kMaxCallSteps,
          n);
  require(options.beta >= 0 && std::isfinite(options.beta), "beta must be finite and not negative, got {}",
          options.beta);
  require(options.last.value_or(1) >= 1, "last must be at least 1, got {}", options.last.value_or(1));
  Request request;
  request.n = n;
  request.beta = options.beta;
  request.fields = options.fields;
  request.seed = options.seed;
  request.resize = options.resize;
  if (options.last) request.last = *options.last;
  return request;
}

}  // namespace

Request Request::steps(int64_t n, const SampleOptions& options) {
  require(options.n_step >= 1, "n_step must be at least 1, got {}", options.n_step);
  require(options.gamma >= 0 && options.gamma <= 1, "gamma must be from 0 to 1, got {}", options.gamma);
  Request request = common_request(n, options);
  request.n_step = options.n_step;
  request.gamma = options.gamma;
  request.offsets = options.offsets;
  request.replace = options.replace;
  return request;
}

Request Request::sequences(int64_t n, int64_t length, const SequenceOptions& options) {
  require(length >= 1 && length <= INT32_MAX, "length must be from 1 to {}, got {}", INT32_MAX, length);
  Request request = common_request(n, options);
  request.length = length;
  require(request.samples() <= kMaxCallSteps, "one call may draw {} steps, got {} sequences of length {}",
          kMaxCallSteps, n, length);
  request.across_episodes = options.across_episodes;
  request.pad = options.pad;
  return request;
}

Request Request::of(int64_t n, const BatchesOptions& options) {
  require(options.prefetch >= 0, "prefetch must not be negative, got {}", options.prefetch);
  return options.length ? sequences(n, *options.length, options.sequences) : steps(n, options.steps);
}

Request Request::read(const FieldNames& fields, const Offsets& offsets, const ReadOptions& options) {
  SampleOptions as_drawn{.fields = fields, .offsets = offsets, .resize = options.resize};
  if (options.n_step) as_drawn.n_step = *options.n_step;
  if (options.gamma) as_drawn.gamma = *options.gamma;
  Request request = steps(1, as_drawn);
  request.has_discounts = options.n_step || options.gamma;
  return request;
}

Masses Sampler::Source::masses(const Request& request) {
  const SamplingContextRef store = first_store(*this);
  return store->readers.read(
      [&](ReadScope& scope) { return total_masses(*store, scope, request, filtered()); });
}

SamplingContextRef first_store(Sampler::Source& source) {
  SamplingContextRef first;
  source.each_store(0, 0, [&](const SamplingContextRef& store, int64_t) { first = first ? first : store; });
  return first;
}

uint64_t seed_for(Sampler::Source& source, const Request& request) {
  return request.seed ? *request.seed : first_store(source)->seeds.take().derived();
}

SchemaRef first_complete_schema(Sampler::Source& source) {
  std::vector<SchemaRef> schemas;
  source.list_schemas(schemas);
  const auto complete = std::ranges::find_if(schemas, &Schema::complete);
  return complete != schemas.end() ? *complete : schemas[0];
}

Batch draw_admitted(Sampler::Source& source, const Request& request, const std::function<Batch()>& draw) {
  std::vector<std::pair<SamplingContextRef, uint64_t>> counted;
  try {
    source.each_store(request.n, request.last, [&](const SamplingContextRef& store, int64_t share) {
      if (store->limiter == nullptr || share == 0) return;
      const uint64_t samples = share * request.length.value_or(1);
      store->limiter->admit_samples(samples);
      counted.emplace_back(store, samples);
    });
    return draw();
  } catch (...) {
    for (const auto& [store, samples] : counted) store->limiter->uncount({.sampled = samples});
    throw;
  }
}

Batch Sampler::sample(int64_t n, const SampleOptions& options) const {
  const Request request = Request::steps(n, options);
  return draw_admitted(*source_, request, [&] { return source_->draw(request); });
}

Batch Sampler::sample_sequences(int64_t n, int64_t length, const SequenceOptions& options) const {
  const Request request = Request::sequences(n, length, options);
  return draw_admitted(*source_, request, [&] { return source_->draw(request); });
}

size_t Sampler::update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) const {
  check_id_tags(ids, source_->id_tag());
  if (priorities.size() == 1 && ids.size() != 1)
    return source_->update_priorities(ids, std::vector(ids.size(), priorities[0]));
  require(ids.size() == priorities.size(), "got {} ids but {} priorities", ids.size(), priorities.size());
  return source_->update_priorities(ids, priorities);
}

size_t Sampler::update(std::span<const int64_t> ids, std::span<const Value> values,
                       const std::optional<Shape>& id_shape) const {
  const Shape shape = id_shape.value_or(Shape{std::ssize(ids)});
  const UpdateRequest request{ids, shape, values};
  request.check();
  check_id_tags(ids, source_->id_tag());
  return source_->update(request);
}

uint64_t Sampler::size() const { return source_->size(); }

}  // namespace replaydb
