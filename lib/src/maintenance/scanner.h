#pragma once

#include "lmdb/audit.h"
#include "lmdb/directory.h"
#include "maintenance/sole_access.h"
#include "maintenance/step_reader.h"
#include "priority/step_masses.h"
#include "replaydb/maintenance.h"
#include "snapshot/state_loader.h"

namespace replaydb {

// Returns a snapshot of the live store as it is now. It reads only LMDB, and not the shared index.
inline Snapshot newest_snapshot(const Path& directory) {
  return Snapshot(StateLoader(directory, {}).state());
}

// Reads one version of a store step by step, from LMDB alone and in a small fixed amount of memory. It owns
// its snapshot, cache and reader. While the store has a writer, a call may throw ValueCheckError or
// StaleSnapshot. One thread at a time may call it.
class Scanner {
 public:
  using RowVisitor = std::function<void(const RowRef&)>;

  explicit Scanner(const Path& directory, const std::optional<std::string>& checkpoint = {},
                   const ValueTable* salvaged = nullptr, uint64_t checkpoint_serial = 0);

  [[nodiscard]] Cache& cache() const { return *cache_; }
  [[nodiscard]] const Snapshot& snapshot() const { return *snapshot_; }
  [[nodiscard]] Rows& rows() { return reader_.rows(); }
  [[nodiscard]] StepReader& reader() { return reader_; }
  [[nodiscard]] const MassTree& masses();
  // Moves to the newest snapshot, and returns whether there was a newer one. If so, every row and segment
  // that was found in the old snapshot is invalid.
  bool refresh();

  // Starts the reader on the live step at this position.
  void start_at(uint64_t position) { reader_.start(rows().at(snapshot().live().seq_at(position))); }
  // Decodes the whole step, and returns its header. Throws CorruptError if the step is damaged.
  RowHeader check_step(const RowRef& place);
  // Empties the cache for a segment that is about to be read up to the section `last_read`, and asks the
  // kernel to read those bytes ahead.
  void prepare(const Segment& segment, Section last_read);

  // Calls `visit` with each live step, oldest first.
  void each_step(const Progress& progress, const RowVisitor& visit) { walk(Section::heap, progress, visit); }
  // Like each_step(), for a `visit` that reads no frames.
  void each_row(const Progress& progress, const RowVisitor& visit) { walk(Section::rows, progress, visit); }

 private:
  void use_newest();
  void walk(Section last_read, const Progress& progress, const RowVisitor& visit);

  const std::shared_ptr<Cache> cache_ = Cache::make();
  StateLoader loader_;
  std::optional<Snapshot> snapshot_;
  StepReader reader_{*cache_};
  StepMasses masses_{{}, 8 * kMiB};
};

[[noreturn]] void fail_changed_while_reading(const Path& directory);

// Checks that `path` is a store, and runs `body(directory)`. Errors from damage or from a concurrent writer
// are thrown again with the store's path and a remedy.
auto with_store(const Path& path, auto&& body) {
  const Path directory = absolute_directory(path);
  require_store(directory);
  try {
    return body(directory);
  } catch (const CorruptError& error) {
    fail_damaged(directory, error.what());
  } catch (const StaleSnapshot&) {
    fail_changed_while_reading(directory);
  }
}

}  // namespace replaydb
