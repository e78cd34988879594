#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "shared/locks.h"

namespace replaydb {

// Keeps a second writer out where file locks are not shared, as between hosts on Lustre with `localflock`. It
// owns a thread that keeps changing a number in the lock file. On a local file system it does nothing. Its
// owner only constructs and destroys it.
class Heartbeat {
 public:
  // Construct it under the commit lock, before claim_writer(). Throws BusyError if a writer is alive that
  // `locks` cannot see. If the last writer crashed, the constructor waits a second to be sure on that
  // writer's host, and a minute on another host.
  Heartbeat(const Path& directory, const Locks& locks);
  ~Heartbeat();
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;

 private:
  [[nodiscard]] Path path() const { return file_.moved_to().value_or(file_.path()); }
  void claim() const;
  void run();

  File file_;
  const Locks& locks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopping_ = false;
  std::thread thread_;
};

[[noreturn]] void fail_unseen_writer(const Path& directory);

}  // namespace replaydb
