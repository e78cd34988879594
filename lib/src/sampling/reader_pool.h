#pragma once

#include "base/waiting.h"
#include "priority/priorities.h"
#include "sampling/read_context.h"
#include "write/writer.h"

namespace replaydb {

class ReaderPool;

// One attempt to read: a snapshot, and a ReadContext that the pool lends for the attempt. For one thread.
class ReadScope {
 public:
  explicit ReadScope(ReaderPool& pool);
  ~ReadScope();
  ReadScope(const ReadScope&) = delete;
  ReadScope& operator=(const ReadScope&) = delete;

  [[nodiscard]] const Snapshot& snapshot() const { return *snapshot_; }
  [[nodiscard]] Rows& rows() const { return context_->worker_group.rows(); }
  [[nodiscard]] WorkerGroup& worker_group() const { return context_->worker_group; }
  [[nodiscard]] Gatherer& gatherer() const { return context_->gatherer; }
  [[nodiscard]] Windows& windows() const { return context_->windows; }
  [[nodiscard]] EpisodeMemory& episodes() const { return context_->episodes; }
  [[nodiscard]] const ArrayPool& arrays() const;

  // Lets the worker group have `threads` threads, or as many as the budget has buffers for. Waits while so
  // many other calls are under way that the budget has no buffers even for the caller. Those calls may need
  // any lock, so the caller must hold none.
  // `more_bytes_each` is what a thread needs beyond its usual buffers.
  void use_threads(size_t threads, size_t more_bytes_each = 0);
  // Like use_threads(), but never waits. If it returns false, the worker group is the caller alone, and the
  // budget does not count the caller's buffers.
  bool try_to_use_threads(size_t threads, size_t more_bytes_each = 0);

  // Moves on to the handle's current snapshot. Seqs and rows that were found in the earlier snapshot become
  // invalid.
  void use_newest();
  // Runs `body(access)` with the priorities locked. Like use_newest(), this first moves on to a newer
  // snapshot: the one that the masses are up to date with.
  decltype(auto) with_priorities(auto&& body) {
    const Priorities::Access access(priorities_);
    const Uninterruptible mutex_is_held;
    use(access.snapshot());
    return body(access);
  }

 private:
  void use(const SnapshotRef& snapshot);

  ReaderPool& pool_;
  Priorities& priorities_;
  SnapshotRef snapshot_;
  Cache::ReadGuard cache_guard_;
  std::unique_ptr<ReadContext> context_;
};

// Runs a handle's reads, each with a snapshot and a ReadContext of its own. The pool owns the contexts, and
// keeps a few for later calls. Thread-safe; it holds no lock while a read runs.
class ReaderPool {
 public:
  // The arguments must outlive the pool.
  // It needs the Writer only because a read, too, reports a background commit that has failed.
  ReaderPool(HandleResources& resources, Snapshots& snapshots, Priorities& priorities, Writer& writer);

  // Each of the next three methods begins a call of the handle, and so throws what Writer::check_usable()
  // throws.
  SnapshotRef snapshot() { return writer_.fresh_snapshot(); }
  StateRef committed() { return writer_.fresh_state(); }
  // Runs `body(scope)`, and again on a newer snapshot if a commit has deleted what the body needed.
  decltype(auto) read(auto&& body) {
    writer_.check_usable();
    return snapshots_.read([&] {
      ReadScope scope(*this);
      return body(scope);
    });
  }
  // Call this after a draw. It counts the samples in the handle's activity, and shrinks the cache to make
  // room for the batch.
  void note_draw(uint64_t samples);

 private:
  friend class ReadScope;

  std::unique_ptr<ReadContext> lend();
  bool reserve_threads(ReadContext& context, size_t helpers, size_t bytes_each);
  void take_back(std::unique_ptr<ReadContext>& context) noexcept;  // keeps it unless enough are idle

  HandleResources& resources_;
  Snapshots& snapshots_;
  Priorities& priorities_;
  Writer& writer_;
  Mutex mutex_;
  std::vector<std::unique_ptr<ReadContext>> idle_ GUARDED_BY(mutex_);
  size_t listed_bytes_ GUARDED_BY(mutex_) = 0;       // the window lists of all contexts
  size_t helper_bytes_ GUARDED_BY(mutex_) = 0;       // the threads' buffers of all contexts
  size_t uncounted_callers_ GUARDED_BY(mutex_) = 0;  // the calls under way whose own buffers are not counted
};

}  // namespace replaydb
