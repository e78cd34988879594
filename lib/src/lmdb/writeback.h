#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/file.h"

namespace replaydb {

// LMDB copies a whole transaction into the page cache before its sync starts the disk. A Writeback owns a
// thread that has the disk write the dirty pages meanwhile, as the kernel may at any time. The sync still
// decides what is durable. The committing thread creates and destroys it.
class Writeback {
 public:
  explicit Writeback(const Path& path);
  ~Writeback();
  Writeback(const Writeback&) = delete;
  Writeback& operator=(const Writeback&) = delete;

 private:
  void run();

  File file_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace replaydb
