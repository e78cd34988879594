#pragma once

#include "index/heartbeat.h"
#include "priority/priorities.h"
#include "read/frame_decoder.h"
#include "read/rows.h"
#include "replaydb/maintenance.h"
#include "schema/input.h"
#include "storage/audit.h"
#include "storage/directory.h"

namespace replaydb {

// Reads one version of a store step by step, in a small fixed amount of memory.
struct View {
  explicit View(const Path& directory, const std::optional<std::string>& checkpoint = {},
                const ValueTable* salvaged = nullptr);

  // The step's leaves as they are stored, valid until the next call. It also sets `header`.
  std::span<const LeafBytes> read_step(RowRef place);
  // Calls `visit` with each live step, oldest first.
  void each_step(const Progress& progress, const std::function<void(RowRef)>& visit) {
    walk(Section::heap, progress, visit);
  }
  // The same, for a `visit` that reads no frames.
  void each_row(const Progress& progress, const std::function<void(RowRef)>& visit) {
    walk(Section::rows, progress, visit);
  }

  Cache cache;
  Catalog catalog;
  Rows rows{catalog, cache};
  Priorities priorities{catalog, {}, 8 * kMiB};
  RowHeader header{};

 private:
  void walk(Section last_read, const Progress& progress, const std::function<void(RowRef)>& visit);

  FrameDecoder decoder_{catalog, cache};
  Bytes row_;
  std::vector<Bytes> frames_;
  std::vector<LeafBytes> leaves_;
};

// Keeps every writer out of a store while it lives. Throws BusyError if there is one.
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

// Checks that `path` is a store, and gives a CorruptError from `body` its path.
auto with_store(const Path& path, auto&& body) {
  const Path directory = absolute_directory(path);
  require_store(directory);
  try {
    return body(directory);
  } catch (const CorruptError& error) {
    fail_damaged(directory, error.what());
  }
}

}  // namespace replaydb
