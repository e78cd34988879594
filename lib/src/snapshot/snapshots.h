#pragma once

#include "base/waiting.h"
#include "snapshot/open_store.h"
#include "snapshot/resources.h"
#include "snapshot/snapshot.h"
#include "snapshot/state_loader.h"

namespace replaydb {

// Makes a handle's snapshots: the newest commit that the handle has loaded, followed by its own write
// buffers. It owns the StateLoader, decides when to look for new commits, and repeats the reads that a commit
// has overtaken. Thread-safe.
class Snapshots {
 public:
  enum class Freshness {
    announced,  // every commit that was announced in the shared index, and any other within a moment
    newest,
  };

  // The scope of one of the handle's own commits, for the holder of the commit lock. Nobody else can commit
  // meanwhile, so the current snapshot is the newest. refresh() loads nothing within the scope, which hides
  // the commit until it is known to be durable.
  class OwnCommit {
   public:
    explicit OwnCommit(Snapshots& snapshots);
    ~OwnCommit();
    OwnCommit(const OwnCommit&) = delete;
    OwnCommit& operator=(const OwnCommit&) = delete;

    void announce();  // tells the other handles of the commit
    void load();      // makes the commit visible in this handle's snapshots

   private:
    Snapshots& snapshots_;
  };

  explicit Snapshots(HandleResources& resources);

  // Loads new commits. With Freshness::announced, it takes no lock of this class if the last load is recent
  // and no commit was announced since.
  void refresh(Freshness freshness = Freshness::announced);
  // These two do not look for new commits.
  [[nodiscard]] SnapshotRef current() const;
  [[nodiscard]] StateRef committed() const;

  // Refreshes, and runs `attempt()`, which reads the current snapshot. A snapshot does not keep its values on
  // disk, so a commit may delete one under the read, which then fails a checksum. The attempt is then
  // repeated on the newest snapshot. Real damage throws CorruptError.
  decltype(auto) read(auto&& attempt) {
    for (auto freshness = Freshness::announced;; freshness = Freshness::newest) {
      refresh(freshness);
      fit_cache();
      try {
        return attempt();
      } catch (const ValueCheckError& error) {
        if (is_damage(error)) report_damage(error);
      } catch (const CorruptError& error) {
        report_damage(error);
      } catch (const StaleSnapshot&) {
        schedule_point("after a stale snapshot");
      }
      check_interrupt();
    }
  }

  [[nodiscard]] Cache& cache() const { return cache_share_.cache(); }
  // Shrinks the cache to what the table, the write buffers and the other users leave of the budget.
  void fit_cache() const;

  [[nodiscard]] OpenStore& open_store() const { return *open_store_; }
  // A counter that changes when steps are dropped or replaced, but not when they are added. A replacement by
  // this process shows at once, with no refresh.
  [[nodiscard]] uint64_t replacements() const {
    return generation_ + drops_seen_ + (resources_.options.checkpoint ? 0 : open_store_->generations());
  }

  // The rest is for the handle's writer.

  // From now on, a write buffer leaves the snapshots once a root says that the writer with this token has
  // committed it. The token zero means that the handle no longer writes.
  void commit_as(uint64_t token);
  // Lets new snapshots see the newest write buffer, as far as it is filled now. The caller must hold the lock
  // of the Appender.
  void publish(const std::shared_ptr<WriteBuffer>& write_buffer);
  // The total size of the write buffers that are sealed but not committed.
  [[nodiscard]] uint64_t sealed_bytes() const { return sealed_bytes_; }
  // The number of the oldest uncommitted write buffer.
  [[nodiscard]] std::optional<uint64_t> oldest_buffer() const;

 private:
  [[nodiscard]] std::optional<uint64_t> commit_mark() const;
  void load() REQUIRES(loader_mutex_);
  void adopt_loaded_state() REQUIRES(loader_mutex_);
  void switch_to(StateRef state);
  void check_settings(const Root& root) const;
  bool is_damage(const ValueCheckError& error);
  [[noreturn]] void report_damage(const CorruptError& error) const;

  HandleResources& resources_;

  Mutex loader_mutex_{LockRank::loader};  // held while a commit is read from the file
  StateLoader loader_ GUARDED_BY(loader_mutex_);
  bool is_committing_ GUARDED_BY(loader_mutex_) = false;
  const TableBudget& table_budget_;
  const std::shared_ptr<OpenStore> open_store_;
  mutable SharedCache::Share cache_share_;
  std::atomic<bool> is_sole_writer_ = false;
  // The current snapshot has all commits up to this commit_mark(), and all commits before this time.
  std::atomic<uint64_t> loaded_mark_ = 0;
  std::atomic<double> loaded_at_ = -kForever;
  std::atomic<uint64_t> state_bytes_ = 0;
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<uint64_t> drops_seen_ = 0;

  // Held only to swap pointers. The state and the write buffers change together under it, so no snapshot has
  // a step twice or a write buffer of another generation.
  mutable Mutex current_mutex_{LockRank::snapshot};
  StateRef state_ GUARDED_BY(current_mutex_);
  std::vector<BufferExtent> write_buffers_ GUARDED_BY(current_mutex_);
  uint64_t rows_committed_ GUARDED_BY(current_mutex_) = 0;
  uint64_t token_ GUARDED_BY(current_mutex_) = 0;
  mutable SnapshotRef current_ GUARDED_BY(current_mutex_);  // made on demand, since adds far outnumber reads
  std::atomic<uint64_t> sealed_bytes_ = 0;
  std::atomic<uint64_t> open_bytes_ = 0;
};

}  // namespace replaydb
