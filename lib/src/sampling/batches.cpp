#include <deque>

#include "base/fail.h"
#include "base/random.h"
#include "base/thread_pool.h"
#include "base/waiting.h"
#include "sampling/source.h"

namespace replaydb {
namespace {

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
        seed_(request_.seed ? *request_.seed : source_->next_seed()) {}

  ~Prefetcher() { stop(); }

  void stop() {
    std::unique_lock lock(mutex_);
    if (std::exchange(stopping_, true)) return;
    queue_.clear();
    lock.unlock();
    changed_.notify_all();
    if (thread_.joinable()) thread_.join();
    source_->release(depth_ * batch_bytes_);
  }

  Batch next() {
    const double started = monotonic_seconds();
    const std::lock_guard consuming(consumer_);
    Batch batch = draw_admitted(*source_, request_, [&] { return take(); });
    source_->record_wait(monotonic_seconds() - started);
    return batch;
  }

 private:
  Batch take() {
    std::unique_lock lock(mutex_);
    const bool was_ready = !queue_.empty();
    const uint64_t epoch = source_->epoch();
    wait_interruptibly(changed_, lock, [&] { return !queue_.empty() || !running_ || stopping_; });
    require(!stopping_, "the iterator is closed");
    if (epoch != epoch_) {
      running_ = false;
      wait_interruptibly(changed_, lock, [&] { return !drawing_; });
      queue_.clear();
    }
    Batch batch;
    if (queue_.empty()) {
      // At first, and after the thread failed, the caller draws: it then sees the error as it is now.
      lock.unlock();
      batch = draw(taken_, 0);
      lock.lock();
      epoch_ = source_->epoch();
      resume(batch);
    } else {
      batch = std::move(queue_.front());
      queue_.pop_front();
      adapt(was_ready);
    }
    ++taken_;
    lock.unlock();
    changed_.notify_all();
    return batch;
  }

  Batch draw(uint64_t index, size_t workers) const {
    Request request = request_;
    request.seed = Random::derive(seed_, index);
    request.workers = workers;
    return source_->draw(request);
  }

  void resume(const Batch& batch) {
    if (stopping_) return;
    if (!thread_.joinable() && depth_ == 0) {
      batch_bytes_ = batch_bytes(batch);
      depth_ = source_->reserve(batch_bytes_, prefetch_);
    }
    if (depth_ > 0 && !thread_.joinable()) thread_ = start_thread("replaydb-batches", [this] { fill(); });
    running_ = depth_ > 0;
  }

  // More decoding threads while the caller has to wait, and fewer after a long time without.
  void adapt(bool was_ready) {
    ready_in_a_row_ = was_ready ? ready_in_a_row_ + 1 : 0;
    if (!was_ready) workers_ = std::min(workers_ + 1, cpus_);
    if (was_ready && ready_in_a_row_ % 1000 == 0) workers_ = std::max<size_t>(workers_ - 1, 1);
  }

  void fill() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return stopping_ || (running_ && queue_.size() < depth_); });
      if (stopping_) return;
      const uint64_t index = taken_ + queue_.size();
      const size_t workers = workers_;
      drawing_ = true;
      lock.unlock();
      try {
        Batch batch = draw(index, workers);
        lock.lock();
        queue_.push_back(std::move(batch));
      } catch (...) {
        if (!lock) lock.lock();
        running_ = false;
      }
      drawing_ = false;
      changed_.notify_all();
    }
  }

  const std::shared_ptr<Sampler::Source> source_;
  const Request request_;
  const size_t prefetch_;
  const uint64_t seed_;
  const size_t cpus_ = usable_cpus();
  CallMutex consumer_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Batch> queue_;
  uint64_t taken_ = 0;
  uint64_t epoch_ = 0;
  uint64_t batch_bytes_ = 0;
  uint64_t ready_in_a_row_ = 0;
  size_t depth_ = 0;
  size_t workers_ = 1;
  bool running_ = false;
  bool drawing_ = false;
  bool stopping_ = false;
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
