#pragma once

#include <replaydb/maintenance.h>

#include <chrono>
#include <stdexcept>
#include <string>

// Handles signals, confirmation prompts and progress bars for the command's main thread.
namespace replaydb::cli {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Interrupted : std::exception {};

struct NotConfirmed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// From here on, SIGINT and SIGTERM make check_interrupt() and the library's loops throw Interrupted, so
// that unfinished files are removed. A second signal ends the process at once.
void catch_interrupts();
void check_interrupt();
int end_by_interrupt();  // dies of the signal, as shells expect
void pause_for(double seconds);

// Throws NotConfirmed unless someone at a terminal agrees to `action`, as in "drop 5 steps".
void confirm(const std::string& action);

bool can_redraw(int descriptor);

// The bar is drawn on stderr if stderr is a terminal, and is wiped at the end.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void update(uint64_t done, uint64_t total);  // also checks for an interrupt
  Progress callback();                         // valid while the bar lives

 private:
  std::string label_;
  bool enabled_;
  Clock::time_point start_ = Clock::now();
  std::optional<Clock::time_point> drawn_;
};

}  // namespace replaydb::cli
