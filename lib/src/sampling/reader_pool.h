#pragma once

#include "base/waiting.h"
#include "priority/priorities.h"
#include "sampling/read_context.h"
#include "write/writer.h"

namespace replaydb {

class ReaderPool;

// One attempt to read: a snapshot, and a ReadContext that is lent for it. For one thread.
class ReadScope {
 public:
  explicit ReadScope(ReaderPool& readers);
  ~ReadScope();
  ReadScope(const ReadScope&) = delete;
  ReadScope& operator=(const ReadScope&) = delete;

  [[nodiscard]] const Snapshot& snapshot() const { return *snapshot_; }
  [[nodiscard]] Rows& rows() const { return reader_->worker_group.rows(); }
  [[nodiscard]] WorkerGroup& worker_group() const { return reader_->worker_group; }
  [[nodiscard]] Gatherer& gatherer() const { return reader_->gatherer; }
  [[nodiscard]] Windows& windows() const { return reader_->windows; }
  [[nodiscard]] EpisodeMemory& episodes() const { return reader_->episodes; }
  [[nodiscard]] const ArrayPool& arrays() const;

  // Lets the worker group have that many threads, or as many as the budget has buffers for. It waits while so
  // many other calls are under way that the budget has none even for the caller. Those calls may need any
  // lock, so the caller must hold none.
  void use_threads(size_t threads);
  // Never waits. If it returns false, the worker group is the caller alone, and the budget does not count its
  // buffers.
  bool try_to_use_threads(size_t threads);

  // Whatever was found in the earlier snapshot is void.
  void use_newest();
  // Runs `body` with the priorities locked. This moves on to the snapshot that they hold for, so whatever was
  // found in the earlier one is void.
  decltype(auto) with_priorities(auto&& body) {
    const Priorities::Access access(priorities_);
    const Uninterruptible mutex_is_held;
    use(access.snapshot());
    return body(access);
  }

 private:
  void use(const SnapshotRef& snapshot);

  ReaderPool& readers_;
  Priorities& priorities_;
  SnapshotRef snapshot_;
  Cache::ReadGuard visit_;
  std::unique_ptr<ReadContext> reader_;
};

// Runs a handle's reads, each on a snapshot and a ReadContext of its own, and keeps a few Readers for later
// calls. Thread-safe; it holds no lock while a read runs.
class ReaderPool {
 public:
  // The arguments must outlive it.
  ReaderPool(HandleResources& resources, Snapshots& snapshots, Priorities& priorities, Writer& writer);

  // Each of these begins a call of the handle, and so throws what Writer::check_usable() does.
  SnapshotRef snapshot() { return writer_.fresh_snapshot(); }
  StateRef committed() { return writer_.fresh_state(); }
  // Runs `body(scope)`, and again on a newer snapshot if a commit has deleted what it needed.
  decltype(auto) read(auto&& body) {
    writer_.check_usable();
    return snapshots_.read([&] {
      ReadScope scope(*this);
      return body(scope);
    });
  }
  // After a draw: counts its samples in the handle's activity, and fits the cache beside its batch.
  void note_draw(uint64_t samples);

 private:
  friend class ReadScope;

  std::unique_ptr<ReadContext> lend();
  bool reserve_threads(ReadContext& reader, size_t helpers, size_t bytes_each);
  void take_back(std::unique_ptr<ReadContext>& reader) noexcept;  // unless enough are idle

  HandleResources& resources_;
  Snapshots& snapshots_;
  Priorities& priorities_;
  Writer& writer_;
  Mutex mutex_;
  std::vector<std::unique_ptr<ReadContext>> idle_ GUARDED_BY(mutex_);
  size_t listed_bytes_ GUARDED_BY(mutex_) = 0;  // of all Readers
  size_t helper_bytes_ GUARDED_BY(mutex_) = 0;  // likewise
  size_t free_callers_ GUARDED_BY(mutex_) = 0;  // the calls under way whose own buffers count for nothing
};

}  // namespace replaydb
