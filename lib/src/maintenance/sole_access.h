#pragma once

#include "shared/heartbeat.h"

namespace replaydb {

// Keeps every writer out of a store while this object lives, by holding the commit lock and the right to
// write. Throws BusyError if the store has a writer. Only one thread may use it.
class SoleAccess {
 public:
  explicit SoleAccess(const Path& directory);
  ~SoleAccess();
  SoleAccess(const SoleAccess&) = delete;
  SoleAccess& operator=(const SoleAccess&) = delete;

 private:
  Path directory_;
  Locks locks_;
  std::optional<CommitLock> lock_;
  std::optional<Heartbeat> heartbeat_;
};

}  // namespace replaydb
