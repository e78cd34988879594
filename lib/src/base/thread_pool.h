#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace replaydb {

// Threads start on first need. One run() at a time.
class ThreadPool {
 public:
  using Task = std::function<void(size_t task, size_t worker)>;

  ThreadPool() = default;
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // The caller is worker 0, and never waits for a helper that has not started. Throws a task's exception.
  // Each worker starts on its own share of the tasks, and so writes to the same part of a reused buffer each
  // time, which its core's cache may still hold.
  void run(size_t tasks, size_t workers, const Task& task);

  // For a long task, in any worker. It throws on Ctrl-C, and also once another task of its run has failed.
  static void check_interrupt();

 private:
  struct alignas(64) Share {
    std::atomic<size_t> next = 0;
    size_t end = 0;
  };

  void help(size_t worker);
  void work(size_t worker);
  void give_up();  // with the exception that is being handled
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
