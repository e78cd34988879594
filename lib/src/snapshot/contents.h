#pragma once

#include "fetch/memory_budget.h"
#include "replaydb/store.h"
#include "shared/shared_index.h"
#include "snapshot/current_snapshot.h"
#include "snapshot/open_store.h"
#include "snapshot/state_loader.h"

namespace replaydb {

// Keeps a handle's CurrentSnapshot up with the store. It owns the StateLoader, and decides when that must
// look at the file. Thread-safe; a call that finds no news takes no lock.
class Contents {
 public:
  enum class Freshness {
    announced,  // every commit that was announced, and others within a moment
    newest,
  };

  // For the holder of the commit lock. While it lives no one else can commit, so the snapshot is the newest,
  // and it does not show the handle's own commit before that is known to be durable.
  class OwnCommit {
   public:
    explicit OwnCommit(Contents& contents);
    ~OwnCommit();
    OwnCommit(const OwnCommit&) = delete;
    OwnCommit& operator=(const OwnCommit&) = delete;

    void announce();  // to the other handles
    void show();

   private:
    Contents& contents_;
  };

  // The other arguments must outlive it.
  Contents(const Path& directory, const Options& options, const SharedIndex& index, const Locks& locks,
           const MemoryBudget& budget);

  [[nodiscard]] CurrentSnapshot& current() { return current_; }
  [[nodiscard]] OpenStore& open_store() const { return *open_store_; }
  [[nodiscard]] uint64_t table_bytes() const { return summary_bytes_ + table_budget_.used_bytes; }
  // Changes when steps are dropped, or replaced rather than added to: at once if this process replaces them.
  [[nodiscard]] uint64_t replacements() const {
    return generation_ + drops_seen_ + (options_.checkpoint ? 0 : open_store_->generations());
  }

  void refresh(Freshness freshness = Freshness::announced);
  bool is_damage(const SegmentError& error);  // or else a newer snapshot does not have the fault
  // From now on, only this process can commit.
  void expect_no_other_writers() { sole_writer_ = true; }

 private:
  [[nodiscard]] std::optional<uint64_t> commit_mark() const;
  void load() REQUIRES(mutex_);
  void show_state() REQUIRES(mutex_);
  void check_settings(const Root& root) const;

  const Path directory_;
  const Options& options_;
  const SharedIndex& index_;
  Mutex mutex_{LockRank::loader};
  StateLoader loader_ GUARDED_BY(mutex_);
  bool own_commit_ GUARDED_BY(mutex_) = false;
  const TableBudget& table_budget_;
  const std::shared_ptr<OpenStore> open_store_;
  CurrentSnapshot current_;
  std::atomic<uint64_t> summary_bytes_ = 0;
  std::atomic<uint64_t> generation_ = 0;
  std::atomic<uint64_t> drops_seen_ = 0;
  std::atomic<bool> sole_writer_ = false;
  // The snapshot has all commits up to this mark, and all before this time.
  std::atomic<uint64_t> loaded_mark_ = 0;
  std::atomic<double> loaded_at_ = -kForever;
};

}  // namespace replaydb
