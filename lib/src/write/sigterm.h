#pragma once

namespace replaydb {

// While any guard lives, a SIGTERM that the program neither handles nor ignores first commits what the
// process's handles have buffered, for at most ten seconds. The process then dies of the signal. Each Writer
// owns a guard while it has the right to write. Any thread may make or destroy one.
class SigtermGuard {
 public:
  SigtermGuard();
  // Waits for the commits that a SIGTERM has begun, so the caller may not hold a Writer's calls() mutex.
  ~SigtermGuard();
  SigtermGuard(const SigtermGuard&) = delete;
  SigtermGuard& operator=(const SigtermGuard&) = delete;

  // Never returns once a SIGTERM is ending the process.
  static void yield_to_signal();
};

}  // namespace replaydb
