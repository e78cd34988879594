#include "base/thread_pool.h"

#include <algorithm>
#include <utility>

#include "base/waiting.h"

namespace replaydb {

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  posted_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::run(size_t tasks, size_t workers, const Task& task) {
  workers = std::min(workers, tasks);
  if (workers <= 1) {
    for (size_t i = 0; i < tasks; ++i) task(i, 0);
    return;
  }
  helpers_.reserve(workers);
  while (helpers_.size() + 1 < workers) {
    helpers_.push_back(
        start_thread("replaydb-decode", [this, worker = helpers_.size() + 1] { help(worker); }));
  }
  std::unique_lock lock(mutex_);
  task_ = &task;
  if (shares_.size() != workers) shares_ = std::vector<Share>(workers);
  for (size_t i = 0; i < workers; ++i) {
    shares_[i].next = tasks * i / workers;
    shares_[i].end = tasks * (i + 1) / workers;
  }
  workers_ = workers;
  ++round_;
  lock.unlock();
  posted_.notify_all();
  work(0);
  lock.lock();
  workers_ = 0;
  lock.unlock();
  // A helper's last task is about to end, which is sooner than this thread could sleep and wake.
  const double spin_until = monotonic_seconds() + 100e-6;
  while (const uint32_t busy = busy_helpers_.load()) {
    if (monotonic_seconds() > spin_until) busy_helpers_.wait(busy);
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::help(size_t worker) {
  std::unique_lock lock(mutex_);
  for (uint64_t seen = 0;;) {
    posted_.wait(lock, [&] { return stopping_ || (round_ != seen && worker < workers_); });
    if (stopping_) return;
    seen = round_;
    ++busy_helpers_;
    lock.unlock();
    work(worker);
    --busy_helpers_;
    busy_helpers_.notify_one();
    lock.lock();
  }
}

void ThreadPool::work(size_t worker) {
  try {
    for (size_t offset = 0; offset < shares_.size(); ++offset) {
      Share& share = shares_[(worker + offset) % shares_.size()];
      for (size_t i = share.next++; i < share.end; i = share.next++) (*task_)(i, worker);
    }
  } catch (...) {
    for (Share& share : shares_) share.next = share.end;
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
  }
}

}  // namespace replaydb
