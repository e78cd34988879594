#pragma once

#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>
#include <string_view>

#include "base/random.h"
#include "base/scheduler.h"

namespace replaydb::test {

// Runs one thread at a time, and lets a seed pick the next thread at each lock, wait and named point. The
// scheduler has a clock of its own, which jumps ahead when all threads sleep. It aborts the process if the
// threads hang. The thread that constructs the scheduler runs first.
class SeededScheduler : public Scheduler {
 public:
  explicit SeededScheduler(uint64_t seed) : random_(seed), switch_one_in_(uint64_t{2} << random_.below(6)) {
    running_ = &tasks_.emplace_back("main");
    install(this);
  }
  ~SeededScheduler() override { install(nullptr); }

  // The next thread to reach `point` stays there until `released` is true.
  void hold_at(std::string_view point, std::function<bool()> released) {
    held_point_ = point;
    released_ = std::move(released);
  }
  [[nodiscard]] bool is_holding() const { return released_ && held_point_.empty(); }
  // Returns a hash of all choices so far, which is the same for each run of a seed.
  [[nodiscard]] uint64_t trace() const { return trace_; }

  void pause(const char* point, const std::function<bool()>& ready, double seconds) override {
    Task& task = *running_;
    task.point = point;
    task.ready = &ready;
    task.wake_at = now_ + seconds;
    if (point == held_point_) {
      held_point_ = {};
      task.ready = &released_;
      task.wake_at = kForever;
    } else if (random_.below(ready ? 200 : 8) == 0) {
      task.naps_until = now_ + 0.03 * random_.fraction();  // A nap can last for several commits.
    }
    if (hand_over()) await_turn(task);
  }

  double now() override { return now_; }

  std::thread start(const char* name, std::function<void()> body) override {
    Task& task = tasks_.emplace_back(name);
    std::thread thread([this, &task, body = std::move(body)] {
      await_turn(task);
      body();
      task.ended = true;
      hand_over();
    });
    task.id = thread.get_id();
    return thread;
  }

  void await_end(const std::thread& thread) override {
    const auto task = std::find_if(tasks_.rbegin(), tasks_.rend(),
                                   [&](const Task& each) { return each.id == thread.get_id(); });
    pause("joining", [&ended = task->ended] { return ended; }, kForever);
  }

 private:
  static constexpr double kSecondsPerPause = 1e-5;
  static constexpr double kPatienceSeconds = 25;  // The calls' own timeouts are longer.

  struct Task {
    explicit Task(const char* thread_name) : name(thread_name) {}
    const char* name;
    const char* point = "its start";
    const std::function<bool()>* ready = nullptr;
    double wake_at = 0;
    double naps_until = 0;
    bool ended = false;
    std::thread::id id;
    std::condition_variable turn;
  };

  static double runs_at(const Task& task) {
    if (task.ended) return kForever;
    const bool ready = task.ready != nullptr && *task.ready && (*task.ready)();
    return std::max(task.naps_until, ready ? 0 : task.wake_at);
  }

  Task& pick() {
    now_ += kSecondsPerPause;
    if (runs_at(*running_) <= now_ && random_.below(switch_one_in_) != 0) return *running_;
    double earliest = kForever;
    for (const Task& task : tasks_) earliest = std::min(earliest, runs_at(task));
    now_ = std::max(now_, earliest);
    std::vector<Task*> runnable;
    for (Task& task : tasks_) {
      if (runs_at(task) <= now_) runnable.push_back(&task);
    }
    const uint64_t choice = random_.below(runnable.size());
    trace_ = Random::derive(trace_, choice << 8 | runnable.size());
    return *runnable[choice];
  }

  // Returns whether another thread runs now.
  bool hand_over() {
    Task& next = pick();
    if (now_ > kPatienceSeconds) report_hang();
    if (&next == running_) return false;
    const std::lock_guard lock(mutex_);
    running_ = &next;
    next.turn.notify_one();
    return true;
  }

  void await_turn(Task& task) {
    std::unique_lock lock(mutex_);
    task.turn.wait(lock, [&] { return running_ == &task; });
  }

  [[noreturn]] void report_hang() const {
    for (const Task& task : tasks_) {
      if (!task.ended) fmt::print(stderr, "{} hangs at {}\n", task.name, task.point);
    }
    std::abort();
  }

  Random random_;
  uint64_t switch_one_in_;
  std::mutex mutex_;
  std::deque<Task> tasks_;
  Task* running_;
  double now_ = 1;
  uint64_t trace_ = 0;
  std::string_view held_point_;
  std::function<bool()> released_;
};

}  // namespace replaydb::test
