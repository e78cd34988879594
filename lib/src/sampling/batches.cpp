#include <list>

#include "base/fail.h"
#include "base/waiting.h"
#include "platform/job_limits.h"
#include "sampling/batch_source.h"
#include "sampling/per_process.h"

// Implements the public iterators Batches and Epoch, and the thread that draws their batches ahead.
namespace replaydb {
namespace {

constexpr uint64_t kLongWaitNanoseconds = 1'000'000;

uint64_t batch_bytes(const Batch& batch) {
  uint64_t bytes = batch.ids.bytes();
  for (const Column& column : batch.columns) bytes += column.values.bytes();
  return bytes;
}

// Draws a BatchSource's batches ahead on a thread of its own.
class Prefetcher {
 public:
  Prefetcher(std::shared_ptr<Sampler::Source> source, std::shared_ptr<const BatchSource> batch_source,
             size_t prefetch, uint64_t cursor = 0)
      : source_(std::move(source)),
        batch_source_(std::move(batch_source)),
        prefetch_(prefetch),
        cursor_(cursor) {}

  [[nodiscard]] uint64_t cursor() const { return cursor_; }

  ~Prefetcher() { stop(); }

  void stop() {
    Lock lock(mutex_);
    if (std::exchange(stopping_, true)) return;
    queue_.clear();
    if (budget_) budget_->release_prefetch(depth_ * batch_bytes_);
    lock.unlock();
    changed_.notify();
    join_thread(thread_);
  }

  std::optional<Batch> next() {
    const double began = monotonic_seconds();
    const Lock consuming(consumer_);
    std::optional<Batch> batch = batch_source_->admit([&] { return take(began); });
    const auto waited = static_cast<uint64_t>((monotonic_seconds() - began) * 1e9);
    source_->each_store(0, 0, [&](const SamplingContextRef& store, int64_t) {
      store->resources.index.activity.wait_nanoseconds += waited;
      // The next draw publishes the wait too, and publishing now would add much to a short wait.
      if (waited > kLongWaitNanoseconds) store->resources.index.publish(store->resources.locks);
    });
    return batch;
  }

 private:
  std::optional<Batch> take(double began) {
    std::optional<BatchSource::Drawn> drawn = take_queued(began);
    if (!drawn || !batch_source_->is_current(*drawn)) {
      drawn.reset();
      drawn = draw_here(began);
    }
    if (!drawn) return {};
    cursor_ = drawn->next_cursor;
    return std::move(drawn->batch);
  }

  std::optional<BatchSource::Drawn> take_queued(double began) {
    const uint64_t replacements = source_->replacements();
    const Lock lock(mutex_);
    const bool was_ready = !queue_.empty();
    while (queue_.empty() && running_ && !stopping_) changed_.wait_interruptibly(mutex_, began);
    require(!stopping_, "the iterator is closed");
    if (queue_.empty() || replacements != replacements_ || queued_from_ != cursor_) return {};
    std::optional<BatchSource::Drawn> drawn = std::move(queue_.front());
    queue_.pop_front();
    queued_from_ = drawn->next_cursor;
    adapt(was_ready);
    changed_.notify();
    return drawn;
  }

  // Draws in the caller's thread: for the first batch, after the background thread has failed, and when the
  // queued batches are stale. The caller thus gets a current error rather than a stored one.
  std::optional<BatchSource::Drawn> draw_here(double began) {
    Lock lock(mutex_);
    running_ = false;
    while (drawing_) changed_.wait_interruptibly(mutex_, began);
    queue_.clear();
    lock.unlock();
    std::optional<BatchSource::Drawn> drawn = batch_source_->draw(cursor_, 0);
    const uint64_t replacements = source_->replacements();
    if (!drawn) return {};
    lock.lock();
    replacements_ = replacements;
    queued_from_ = drawn->next_cursor;
    resume(drawn->batch);
    changed_.notify();
    return drawn;
  }

  void resume(const Batch& batch) REQUIRES(mutex_) {
    if (stopping_) return;
    if (!thread_.joinable() && depth_ == 0) {
      batch_bytes_ = batch_bytes(batch);
      budget_ = first_store(*source_)->resources.budget;
      depth_ = budget_->reserve_prefetch(batch_bytes_, prefetch_);
    }
    if (depth_ > 0 && !thread_.joinable()) thread_ = start_thread("replaydb-batches", [this] { fill(); });
    running_ = depth_ > 0;
  }

  // Adds a decoding thread whenever the caller has had to wait, and removes one after many batches without a
  // wait.
  void adapt(bool was_ready) REQUIRES(mutex_) {
    ready_in_a_row_ = was_ready ? ready_in_a_row_ + 1 : 0;
    if (!was_ready) workers_ = std::min(workers_ + 1, cpus_);
    if (was_ready && ready_in_a_row_ % 1000 == 0) workers_ = std::max<size_t>(workers_ - 1, 1);
  }

  void fill() {
    Lock lock(mutex_);
    for (;;) {
      while (!stopping_ && !(running_ && queue_.size() < depth_)) changed_.wait(mutex_);
      if (stopping_) return;
      const uint64_t cursor = queue_.empty() ? queued_from_ : queue_.back().next_cursor;
      const size_t workers = workers_;
      drawing_ = true;
      lock.unlock();
      std::list<BatchSource::Drawn> drawn = try_to_draw(cursor, workers);
      lock.lock();
      running_ &= !drawn.empty();
      queue_.splice(queue_.end(), drawn);
      drawing_ = false;
      changed_.notify();
    }
  }

  // Returns one batch or none, as a list that joins the queue without an allocation that could fail.
  std::list<BatchSource::Drawn> try_to_draw(uint64_t cursor, size_t workers) const {
    try {
      std::list<BatchSource::Drawn> drawn;
      if (auto batch = batch_source_->draw(cursor, workers)) drawn.push_back(std::move(*batch));
      return drawn;
    } catch (...) {
      return {};
    }
  }

  const std::shared_ptr<Sampler::Source> source_;
  const std::shared_ptr<const BatchSource> batch_source_;
  const size_t prefetch_;
  std::atomic<uint64_t> cursor_;  // of the batch that the caller gets next
  const size_t cpus_ = platform::usable_cpus();
  CallMutex consumer_;
  Mutex mutex_{LockRank::unranked};
  Condition changed_;
  std::list<BatchSource::Drawn> queue_ GUARDED_BY(mutex_);
  uint64_t queued_from_ GUARDED_BY(mutex_) = 0;  // the cursor of the queue's first batch
  uint64_t replacements_ GUARDED_BY(mutex_) = 0;
  std::shared_ptr<MemoryBudget> budget_ GUARDED_BY(mutex_);
  uint64_t batch_bytes_ GUARDED_BY(mutex_) = 0;
  uint64_t ready_in_a_row_ GUARDED_BY(mutex_) = 0;
  size_t depth_ GUARDED_BY(mutex_) = 0;
  size_t workers_ GUARDED_BY(mutex_) = 1;
  bool running_ GUARDED_BY(mutex_) = false;
  bool drawing_ GUARDED_BY(mutex_) = false;
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace

struct Batches::Impl {
  std::shared_ptr<Sampler::Source> source;
  Request request;
  size_t prefetch;
  std::shared_ptr<const BatchSource> batch_source;
  PerProcess<Prefetcher> prefetcher{std::make_unique<Prefetcher>(source, batch_source, prefetch)};
  std::atomic<bool> closed = false;

  std::optional<Batch> next(auto&& remake_after_fork) {
    require(!closed, "the iterator is closed");
    return prefetcher.get(remake_after_fork).next();
  }
  void close() {
    closed = true;
    if (Prefetcher* own = prefetcher.if_made()) own->stop();
  }
};

Batch Batches::next() {
  const auto with_another_seed = [&](const Prefetcher& /*inherited*/) {
    Request request = impl_->request;
    request.seed.reset();
    return std::make_unique<Prefetcher>(impl_->source, endless_batches(impl_->source, request),
                                        impl_->prefetch);
  };
  return impl_->next(with_another_seed).value();
}

std::optional<Batch> Epoch::next() {
  return impl_->next([&](const Prefetcher& inherited) {
    return std::make_unique<Prefetcher>(impl_->source, impl_->batch_source, impl_->prefetch,
                                        inherited.cursor());
  });
}

void Batches::close() { impl_->close(); }
void Epoch::close() { impl_->close(); }

Batches Sampler::batches(int64_t n, const BatchesOptions& options) const {
  const Request request = Request::of(n, options);
  return Batches(std::shared_ptr<Batches::Impl>(new Batches::Impl{
      source_, request, static_cast<size_t>(options.prefetch), endless_batches(source_, request)}));
}

Epoch Sampler::epoch(int64_t n, const EpochOptions& options) const {
  const Request request = Request::of(n, options);
  require(!request.length || request.pad,
          "an epoch has a window for each step, so with a length it needs pad=True");
  const auto fixed_steps = source_->fixed_steps(request.last);
  const EpochShare share(fixed_steps->size(), n, options);
  require(
      request.seed || !options.shuffle || (share.world_size == 1 && options.start == 0),
      "with world_size or start, a shuffled epoch needs a seed, so that every process has the same order; "
      "pass the epoch's number as `seed`");
  const auto seed = options.shuffle ? std::optional(seed_for(*source_, request)) : std::nullopt;
  return {std::shared_ptr<Batches::Impl>(new Batches::Impl{source_, request,
                                                           static_cast<size_t>(options.prefetch),
                                                           epoch_batches(fixed_steps, request, share, seed)}),
          share.batches - share.start, share.steps - share.begin_of(share.start)};
}

}  // namespace replaydb
