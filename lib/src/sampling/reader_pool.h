#pragma once

#include "base/waiting.h"
#include "priority/priorities.h"
#include "sampling/read_context.h"
#include "snapshot/contents.h"
#include "write/committer.h"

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
  // From now on the worker group loses the steps that a commit has deleted, and goes on with the rest.
  void accept_losses();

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
  // All of these must outlive it.
  struct Parts {
    Contents& contents;
    Priorities& priorities;
    Committer& committer;
    Cache& cache;
    MemoryBudget& budget;
    SharedIndex::Activity& activity;
  };

  explicit ReaderPool(Parts parts);

  // These begin a call: they throw if the handle is closed or has a failure to report.
  SnapshotRef snapshot() {
    begin_call(Contents::Freshness::announced);
    return parts_.contents.current().get();
  }
  StateRef committed() {
    begin_call(Contents::Freshness::announced);
    return parts_.contents.current().committed();
  }
  // Runs `body(reading)`, and again on a newer snapshot if a commit has deleted what it needed.
  decltype(auto) read(auto&& body) {
    for (auto freshness = Contents::Freshness::announced;; freshness = Contents::Freshness::newest) {
      begin_call(freshness);
      fit_cache();
      try {
        ReadScope scope(*this);
        return body(scope);
      } catch (const SegmentError& error) {
        if (parts_.contents.is_damage(error)) report_damage(error);
      } catch (const CorruptError& error) {
        report_damage(error);
      } catch (const StaleSnapshot&) {
        schedule_point("after a stale snapshot");
      }
      check_interrupt();
    }
  }

  // To what the rest leaves of the budget.
  void fit_cache() const;

 private:
  friend class ReadScope;

  void begin_call(Contents::Freshness freshness) const {
    parts_.committer.check_usable();
    parts_.contents.refresh(freshness);
  }
  [[noreturn]] void report_damage(const CorruptError& error) const;
  std::unique_ptr<ReadContext> lend();
  bool reserve_threads(ReadContext& reader, size_t helpers, size_t bytes_each);
  void take_back(std::unique_ptr<ReadContext>& reader) noexcept;  // unless enough are idle

  const Parts parts_;
  Mutex mutex_;
  std::vector<std::unique_ptr<ReadContext>> idle_ GUARDED_BY(mutex_);
  size_t listed_bytes_ GUARDED_BY(mutex_) = 0;  // of all Readers
  size_t helper_bytes_ GUARDED_BY(mutex_) = 0;  // likewise
  size_t free_callers_ GUARDED_BY(mutex_) = 0;  // the calls under way whose own buffers count for nothing
};

}  // namespace replaydb
