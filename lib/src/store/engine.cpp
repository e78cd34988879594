#include "store/engine.h"

#include <unistd.h>

#include "sampling/episodes.h"
#include "sampling/n_step.h"
#include "schema/infer.h"

namespace replaydb {
namespace {

// A writer may die between its commit and its note in the index.
constexpr double kPollSeconds = 0.05;

bool may_write_to(const Path& directory, const Options& options) {
  return options.mode != Mode::read && access((directory / kDataFile).c_str(), W_OK) == 0;
}

}  // namespace

Engine::Engine(const Path& directory, Options wanted)
    : options(std::move(wanted)),
      catalog(directory, options.checkpoint),
      arrays(options.memory / 4),
      priorities(catalog, wanted_priorities(options), options.memory / 4),
      index(directory, may_write_to(directory, options)),
      seed(options.seed ? *options.seed : Random::entropy()),
      epoch(catalog.root().epoch),
      locks_(directory, may_write_to(directory, options) ? Locks::Access::write : Locks::Access::inspect),
      cpus_(std::min(usable_cpus(), 8)) {
  check_settings();
  const auto& stored = catalog.root();
  const auto differs = [&](const char* name, std::optional<uint64_t> has, std::optional<uint64_t> got,
                           const char* remedy) {
    if (!got || got == has) return;
    fail<SchemaError>("store {} has {} {}, not {}; leave it out{}", quote(directory.native()), name,
                      has ? std::to_string(*has) : "None", *got, remedy);
  };
  differs("capacity", stored.capacity, options.capacity, ", and call resize() to change it");
  differs("max_disk", stored.max_disk, options.max_disk,
          "; resize() and `replaydb prune` limit a store further");
  check_declarations(*catalog.schema(), options.fields);
  if (options.mode != Mode::read)
    check_budget(options, catalog.schema()->stored_step_bytes, catalog.schema()->scratch_bytes);
  if (options.limiter) join_limiter();
}

bool Engine::is_sibling_of(const Engine& other) const {
  if (locks_.has_file() && other.locks_.has_file())
    return &other != this && locks_.shares_file_with(other.locks_);
  return &other != this && catalog.directory() == other.catalog.directory();
}

void Engine::check_settings() const {
  const auto& stored = catalog.root().priorities;
  const auto differs = [&](const char* name, double has, std::optional<double> got) {
    if (got && *got != has) {
      fail<SchemaError>("store {} has {} {}, not {}; pass the stored value",
                        quote(catalog.directory().native()), name, has, *got);
    }
  };
  if (!stored) return;
  differs("priority_alpha", stored->alpha, options.priority_alpha);
  differs("priority_eps", stored->eps, options.priority_eps);
}

void Engine::begin_call(bool stale) {
  if (closed_) fail<std::invalid_argument>("store {} is closed", quote(catalog.directory().native()));
  if (failure_ && !std::exchange(failure_reported_, true)) std::rethrow_exception(failure_);
  refresh(stale);
}

void Engine::refresh(bool force) {
  if (frozen_) return;
  // Beside a sole writer, only its own process can commit.
  const auto mark = slot_ && !options.shared ? SharedIndex::local_commit_mark() : index.commit_mark();
  const double now = coarse_seconds();
  if (!force && mark && mark == commit_mark_ && now - polled_at_ < kPollSeconds) return;
  try {
    if (const auto change = catalog.refresh(slot_ ? slot_->token : 0)) {
      priorities.follow(*change);
      resume_streams_ |= epoch.exchange(catalog.root().epoch) != catalog.root().epoch;
    }
  } catch (const CorruptError& error) {
    report_damage(error);
  }
  check_settings();
  commit_mark_ = mark;
  polled_at_ = now;
}

void Engine::report_damage(const CorruptError& error) {
  // The bytes may be right at the next read.
  cache.fit(0, catalog.segments());
  fail_damaged(catalog.directory(), error.what());
}

uint64_t Engine::other_bytes() const {
  return catalog.memory_bytes() + priorities.memory_bytes() + appender_.memory_bytes() + prefetch_bytes;
}

void Engine::account() {
  // A writer has its backlog, up to half as much again during a long call, the draft being filled, a
  // segment's rows and a transaction.
  const uint64_t buffers = 2 * backlog_limit() + std::min(backlog_limit(), kAppendBytes);
  const uint64_t for_writing = slot_ ? buffers + catalog.schema()->stored_step_bytes : 0;
  const uint64_t taken = other_bytes() + for_writing + arrays.reserved_bytes();
  cache.fit(options.memory - std::min(options.memory, taken), catalog.segments());
  SharedIndex::Activity& activity = index.activity;
  const auto [hits, misses] = gatherer.take_hits_and_misses();
  bump(activity.cache_hits, hits);
  bump(activity.cache_misses, misses);
  activity.memory_bytes.store(other_bytes() + cache.bytes() + arrays.idle_bytes() + backlog(),
                              std::memory_order_relaxed);
}

Selector Engine::selector() {
  return {catalog, options.priority_alpha && catalog.size() > 0 ? &priorities.tree() : nullptr};
}

Batch Engine::draw(const Request& request) {
  return read([&] {
    const std::vector<size_t> leaves = catalog.schema()->select(request.fields);
    if (request.n_step > 1 && catalog.schema()->complete()) check_n_step(*catalog.schema());
    check_batch_fits(*catalog.schema(), leaves, request.samples());
    account();
    gatherer.workers = options.threads ? *options.threads : request.workers != 0 ? request.workers : cpus_;
    Random random(request.seed ? *request.seed : Random::derive(seed, draws));
    Batch batch =
        request.length ? draw_sequences(request, random, leaves) : draw_steps(request, random, leaves);
    draws += request.seed ? 0 : 1;
    bump(index.activity.sampled, request.samples());
    account();
    index.publish(locks_);
    return batch;
  });
}

Batch Engine::draw_steps(const Request& request, Random& random, std::span<const size_t> leaves) {
  const Selector steps = selector();
  Batch batch;
  batch.ids = arrays.make(DType::int64, {request.n});
  batch.weights = arrays.make(DType::float32, {request.n});
  steps.draw(random, batch.ids.as<int64_t>(), batch.weights.as<float>());
  steps.weigh(batch.weights.as<float>(), request.beta);
  gather_n_step(rows, gatherer, arrays, batch.ids.as<int64_t>(), leaves, request.n_step, request.gamma,
                batch);
  return batch;
}

Batch Engine::draw_sequences(const Request& request, Random& random, std::span<const size_t> leaves) {
  const Selector starts = selector();
  const Shape lead = {request.n, *request.length};
  Batch batch;
  batch.ids = arrays.make(DType::int64, lead);
  batch.weights = arrays.make(DType::float32, {request.n});
  const auto seqs = batch.ids.as<int64_t>();
  windows.draw({static_cast<size_t>(*request.length), request.across_episodes, request.pad}, starts, random,
               seqs, batch.weights.as<float>());
  starts.weigh(batch.weights.as<float>(), request.beta);
  batch.mask = arrays.make(DType::boolean, lead);
  batch.is_first = arrays.make(DType::boolean, lead);
  std::ranges::transform(seqs, batch.mask.as<bool>().begin(), [](int64_t seq) { return seq != kPadding; });
  batch.columns = gatherer.gather(seqs, lead, leaves, {seqs.data(), batch.is_first.as<bool>().data()});
  return batch;
}

Batch Engine::gather(Array seqs, const FieldNames& fields) {
  const std::vector<size_t> leaves = catalog.schema()->select(fields);
  check_batch_fits(*catalog.schema(), leaves, seqs.size());
  account();
  gatherer.workers = options.threads.value_or(cpus_);
  Batch batch;
  batch.ids = std::move(seqs);
  batch.weights = arrays.make(DType::float32, batch.ids.shape);
  batch.is_first = arrays.make(DType::boolean, batch.ids.shape);
  std::ranges::fill(batch.weights.as<float>(), 1.0F);
  const auto ids = batch.ids.as<int64_t>();
  batch.columns =
      gatherer.gather(ids, batch.ids.shape, leaves, {ids.data(), batch.is_first.as<bool>().data()});
  return batch;
}

Masses Engine::masses() {
  const uint64_t steps = catalog.size();
  const MassTree* tree = options.priority_alpha && steps > 0 ? &priorities.tree() : nullptr;
  const double total = tree != nullptr ? tree->total() : static_cast<double>(steps);
  return {steps, total, total == 0 ? 0 : tree != nullptr ? tree->least() : 1, priorities.largest()};
}

Stats Engine::stats() {
  Stats stats = read([&] {
    Stats now{.steps = catalog.size(),
              .added = catalog.version().added + catalog.end_seq() - catalog.version().end_seq,
              .episodes = count_episodes(rows),
              .raw_bytes = catalog.size() * catalog.schema()->sampled_step_bytes,
              .live_bytes = catalog.stored_bytes()};
    catalog.each_segment([&](const Segment& segment) {
      for (const LeafUse& use : segment.uses)
        now.raw_bytes += live_share(catalog, segment, use.variable_bytes);
      if (segment.is_draft) now.live_bytes += live_share(catalog, segment, segment.used_bytes());
    });
    const Masses all = masses();
    now.total_mass = all.total;
    now.least_mass = all.least;
    account();
    const SharedIndex::Activity& activity = index.activity;
    now.memory_bytes = activity.memory_bytes;
    now.cache_hit_rate =
        static_cast<double>(activity.cache_hits) /
        static_cast<double>(std::max<uint64_t>(activity.cache_hits + activity.cache_misses, 1));
    now.wait_seconds = 1e-9 * static_cast<double>(activity.wait_nanoseconds);
    return now;
  });
  stats.disk_bytes = directory_bytes(catalog.directory());
  return stats;
}

void Engine::record_wait(double seconds) {
  index.activity.wait_nanoseconds += static_cast<uint64_t>(seconds * 1e9);
  index.publish(locks_);
}

}  // namespace replaydb
