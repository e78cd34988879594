#include "base/thread_pool.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/waiting.h"

namespace replaydb {

namespace {

// In a helper thread, this points to the pool's failure flag. In any other thread it is null.
thread_local const std::atomic<bool>* run_has_failed = nullptr;

}  // namespace

void ThreadPool::check_interrupt() {
  if (run_has_failed == nullptr) return replaydb::check_interrupt();
  if (*run_has_failed) throw std::runtime_error("another task has failed");
}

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
  failed_ = false;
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
  await_helpers();
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::await_helpers() {
  // A helper's last task mostly ends sooner than this thread could sleep and wake.
  const double spin_until = monotonic_seconds() + 100e-6;
  while (busy_helpers_ > 0) {
    if (monotonic_seconds() <= spin_until) continue;
    std::unique_lock lock(mutex_);
    if (finished_.wait_for(lock, std::chrono::milliseconds(20), [&] { return busy_helpers_ == 0; })) return;
    lock.unlock();
    try {
      if (!failed_) replaydb::check_interrupt();
    } catch (...) {
      cancel_run();
    }
  }
}

void ThreadPool::help(size_t worker) {
  run_has_failed = &failed_;
  std::unique_lock lock(mutex_);
  for (uint64_t seen = 0;;) {
    posted_.wait(lock, [&] { return stopping_ || (round_ != seen && worker < workers_); });
    if (stopping_) return;
    seen = round_;
    ++busy_helpers_;
    lock.unlock();
    work(worker);
    --busy_helpers_;
    lock.lock();
    finished_.notify_one();
  }
}

void ThreadPool::work(size_t worker) {
  try {
    for (size_t offset = 0; offset < shares_.size(); ++offset) {
      Share& share = shares_[(worker + offset) % shares_.size()];
      for (size_t i = share.next++; i < share.end; i = share.next++) (*task_)(i, worker);
    }
  } catch (...) {
    cancel_run();
  }
}

void ThreadPool::cancel_run() {
  for (Share& share : shares_) share.next = share.end;
  const std::lock_guard lock(mutex_);
  // The caller's own failure may be a Ctrl-C, which must not be lost.
  if (!failed_.exchange(true) || run_has_failed == nullptr) failure_ = std::current_exception();
}

}  // namespace replaydb
