#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace replaydb {

// Owns helper threads, which start when they are first needed. Only one thread at a time may call run().
class ThreadPool {
 public:
  using Task = std::function<void(size_t task, size_t worker)>;

  ThreadPool() = default;
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // Runs all tasks, and rethrows a task's exception. The caller is worker 0, and never waits for a helper
  // that has not started. Each worker starts on its own share of the tasks, and so writes to the same part of
  // a reused buffer each time, which its core's cache may still hold.
  void run(size_t tasks, size_t workers, const Task& task);

  // A long task should call this, in any worker. It throws on Ctrl-C, and also once another task of the same
  // run has failed.
  static void check_interrupt();

 private:
  struct alignas(64) Share {
    std::atomic<size_t> next = 0;
    size_t end = 0;
  };

  void help(size_t worker);
  void work(size_t worker);
  void cancel_run();  // cancels the remaining tasks; call it from a catch block
  void await_helpers();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  std::vector<std::thread> helpers_;
  const Task* task_ = nullptr;
  std::vector<Share> shares_;
  size_t workers_ = 0;
  uint64_t round_ = 0;
  bool stopping_ = false;
  std::exception_ptr failure_;
  std::atomic<bool> failed_ = false;
  std::atomic<uint32_t> busy_helpers_ = 0;
};

}  // namespace replaydb
