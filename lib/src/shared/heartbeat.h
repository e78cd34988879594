#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "shared/locks.h"

namespace replaydb {

// Keeps a second writer out where locks are not shared, as between hosts on Lustre with `localflock`.
// While it lives, a thread keeps changing a number in the lock file. On a local file system it does nothing.
class Heartbeat {
 public:
  // Under the commit lock, before claim_writer(). Throws BusyError if a writer is alive that `locks` cannot
  // see. If the last one crashed, that takes a second to tell on its own host, and a minute on another.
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
