#include <list>

#include "base/fail.h"
#include "base/random.h"
#include "base/waiting.h"
#include "sampling/source.h"

namespace replaydb {
namespace {

constexpr uint64_t kLongWaitNanoseconds = 1'000'000;

uint64_t batch_bytes(const Batch& batch) {
  uint64_t bytes = batch.ids.bytes();
  for (const Column& column : batch.columns) bytes += column.values.bytes();
  return bytes;
}

// Batch i is drawn with the i-th seed, so what the caller gets does not depend on how far ahead the thread
// is.
class Prefetcher {
 public:
  Prefetcher(std::shared_ptr<Sampler::Source> source, Request request, size_t prefetch)
      : source_(std::move(source)),
        request_(std::move(request)),
        prefetch_(prefetch),
        seed_(request_.seed ? *request_.seed : first_store(*source_)->seeds.take().derived()) {}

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

  Batch next() {
    const double began = monotonic_seconds();
    const Lock consuming(consumer_);
    Batch batch = draw_admitted(*source_, request_, [&] { return take(began); });
    const auto waited = static_cast<uint64_t>((monotonic_seconds() - began) * 1e9);
    source_->each_store(request_.n, [&](const ProvisionsRef& store, int64_t) {
      store->index.activity.wait_nanoseconds += waited;
      // The next draw publishes it too, and a write would be much of a short wait.
      if (waited > kLongWaitNanoseconds) store->index.publish(store->locks);
    });
    return batch;
  }

 private:
  Batch take(double began) {
    const uint64_t replacements = source_->replacements();
    Lock lock(mutex_);
    const bool was_ready = !queue_.empty();
    while (queue_.empty() && running_ && !stopping_) changed_.wait_interruptibly(mutex_, began);
    require(!stopping_, "the iterator is closed");
    if (replacements != replacements_) {
      running_ = false;
      while (drawing_) changed_.wait_interruptibly(mutex_, began);
      queue_.clear();
    }
    Batch batch;
    if (queue_.empty()) {
      // At first, and after the thread failed, the caller draws: it then sees the error as it is now.
      const uint64_t index = taken_;
      lock.unlock();
      batch = draw(index, 0);
      lock.lock();
      replacements_ = source_->replacements();
      resume(batch);
    } else {
      batch = std::move(queue_.front());
      queue_.pop_front();
      adapt(was_ready);
    }
    ++taken_;
    lock.unlock();
    changed_.notify();
    return batch;
  }

  Batch draw(uint64_t index, size_t workers) const {
    Request request = request_;
    request.seed = Random::derive(seed_, index);
    request.workers = workers;
    return source_->draw(request);
  }

  void resume(const Batch& batch) REQUIRES(mutex_) {
    if (stopping_) return;
    if (!thread_.joinable() && depth_ == 0) {
      batch_bytes_ = batch_bytes(batch);
      budget_ = first_store(*source_)->budget;
      depth_ = budget_->reserve_prefetch(batch_bytes_, prefetch_);
    }
    if (depth_ > 0 && !thread_.joinable()) thread_ = start_thread("replaydb-batches", [this] { fill(); });
    running_ = depth_ > 0;
  }

  // More decoding threads while the caller has to wait, and fewer after a long time without.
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
      const uint64_t index = taken_ + queue_.size();
      const size_t workers = workers_;
      drawing_ = true;
      lock.unlock();
      std::list<Batch> drawn = try_to_draw(index, workers);
      lock.lock();
      running_ &= !drawn.empty();
      queue_.splice(queue_.end(), drawn);
      drawing_ = false;
      changed_.notify();
    }
  }

  // One batch or none, in a form that joins the queue without an allocation that could fail.
  std::list<Batch> try_to_draw(uint64_t index, size_t workers) const {
    try {
      std::list<Batch> drawn;
      drawn.push_back(draw(index, workers));
      return drawn;
    } catch (...) {
      return {};
    }
  }

  const std::shared_ptr<Sampler::Source> source_;
  const Request request_;
  const size_t prefetch_;
  const uint64_t seed_;
  const size_t cpus_ = platform::usable_cpus();
  CallMutex consumer_;
  Mutex mutex_{LockRank::unranked};
  Condition changed_;
  std::list<Batch> queue_ GUARDED_BY(mutex_);
  uint64_t taken_ GUARDED_BY(mutex_) = 0;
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
  uint64_t generation = fork_generation();
  std::unique_ptr<Prefetcher> prefetcher = std::make_unique<Prefetcher>(source, request, prefetch);

  // In a forked child the thread is gone, and its state may be half changed.
  bool abandon_if_forked() {
    if (generation == fork_generation()) return false;
    generation = fork_generation();
    [[maybe_unused]] const Prefetcher* leaked = prefetcher.release();
    return true;
  }

  ~Impl() { abandon_if_forked(); }
};

Batch Batches::next() {
  if (impl_->abandon_if_forked() || !impl_->prefetcher) {
    impl_->request.seed.reset();
    impl_->prefetcher = std::make_unique<Prefetcher>(impl_->source, impl_->request, impl_->prefetch);
  }
  return impl_->prefetcher->next();
}

void Batches::close() {
  if (!impl_->abandon_if_forked() && impl_->prefetcher) impl_->prefetcher->stop();
}

Batches Sampler::batches(int64_t n, const BatchesOptions& options) const {
  require(options.prefetch >= 0, "prefetch must not be negative, got {}", options.prefetch);
  const Request request = options.length ? Request::sequences(n, *options.length, options.sequences)
                                         : Request::steps(n, options.steps);
  return Batches(std::shared_ptr<Batches::Impl>(
      new Batches::Impl{source_, request, static_cast<size_t>(options.prefetch)}));
}

}  // namespace replaydb
