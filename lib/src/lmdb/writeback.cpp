#include "lmdb/writeback.h"

#include <fcntl.h>

#include "base/fail.h"
#include "base/waiting.h"

namespace replaydb {

Writeback::Writeback(const Path& path) : file_(File::try_open(path, O_RDONLY)) {
  try {
    if (file_) thread_ = start_thread("replaydb-write", [this] { run(); });
  } catch (const IoError&) {
    return;  // without the thread, the commit only takes longer
  }
}

Writeback::~Writeback() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Writeback::run() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, std::chrono::microseconds(500), [&] { return stopping_; })) {
    lock.unlock();
    file_.start_writeback();
    lock.lock();
  }
}

}  // namespace replaydb
