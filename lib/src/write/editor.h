#pragma once

#include "base/waiting.h"
#include "lmdb/edit.h"
#include "shared/heartbeat.h"
#include "snapshot/contents.h"

namespace replaydb {

// Commits Edits for one handle. It owns the handle's right to write, which is its slot and its heartbeat, and
// the commit lock between its threads. After claim(), any thread may take a Turn.
class Editor {
 public:
  // `snapshot` has the root that the edit starts from.
  using Change = std::function<void(Edit& edit, const Snapshot& snapshot)>;
  // The reserve is for deletions on a full disk.
  enum class Reserve { may_use, keep };

  // The commit lock, between threads and then between processes, for one commit at most.
  class Turn {
   public:
    Turn(Editor& editor, double timeout);
    // `committed` runs as soon as the change is durable, and may not throw.
    void commit(const Change& change, Reserve reserve, const std::function<void()>& committed = {});

   private:
    bool attempt(const Change& change,
                 const Snapshot& snapshot) const;  // returns whether it began a generation

    Editor& editor_;
    std::unique_lock<CallMutex> among_threads_;
    CommitLock among_processes_;
    Contents::OwnCommit own_commit_;
  };

  // The arguments must outlive it.
  Editor(const Options& options, Contents& contents, SharedIndex& index, const Locks& locks)
      : options_(options), contents_(contents), index_(index), locks_(locks), free_list_(index) {}

  // Takes the right to write, and checks that the file is fit for that. Once, before any other call.
  void claim();
  // Lets go of all the handle's locks at once, since a draw under way may keep the handle alive for a while.
  void resign();
  [[nodiscard]] const WriterSlot& slot() const { return slot_; }

  // Throws BusyError if another process has the right to write.
  void check_alone() const;
  [[nodiscard]] bool is_being_copied() const { return !locks_.held_values().empty(); }
  [[nodiscard]] bool is_awaited() const { return waiting_ > 0; }
  void refuse_reentry() const { committing_.refuse_reentry(); }

 private:
  std::unique_lock<CallMutex> await_turn();

  const Options& options_;
  Contents& contents_;
  SharedIndex& index_;
  const Locks& locks_;
  std::unique_ptr<Heartbeat> heartbeat_;
  WriterSlot slot_;
  std::atomic<int> waiting_ = 0;
  CallMutex committing_;
  // For the Turn.
  GarbageCollector collector_;
  FreeListCheck free_list_;
  bool slot_committed_ = false;
};

}  // namespace replaydb
