#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/file.h"
#include "format/serial_set.h"

namespace replaydb {

// Ranges of the lock file, with one byte for each number that a handle can claim: a writer's slot in the
// root, or an activity slot in the shared index.
enum class LockRange : int64_t { writer = 1 << 16, activity = 1 << 17 };

// The locks between processes: open file description (OFD) locks on bytes of the store's lock file, which
// this object keeps open. The kernel drops the locks when the process dies, and a forked child closes its
// copy. A handle can read without any of them. Thread-safe, but threads that share one Locks do not exclude
// each other.
class Locks {
 public:
  enum class Access { write, inspect };

  // With `write`, throws if the file system cannot lock. With `inspect` a missing file just has no locks.
  Locks(const Path& directory, Access access);
  ~Locks();
  Locks(const Locks&) = delete;
  Locks& operator=(const Locks&) = delete;

  // Throws BusyError after `timeout` seconds.
  void lock_commit(double timeout) const;
  void unlock_commit() const noexcept;
  // Blocks commits until unlock_commit(), and needs no write access. Best effort: it returns without the lock
  // after a second, or if locking fails.
  void pause_commits() const;

  // A pin asks writers not to delete some values. This pins the serials before `end` while this
  // object lives, and replaces its earlier pin. Best effort: a writer on another host may not see the lock, a
  // commit that is under way has not seen it, and a writer on a full disk ignores it.
  void pin_serials(uint64_t end) const noexcept;
  // Pins every serial, and waits for the commit that is under way.
  void pin_all_serials() const;
  [[nodiscard]] SerialSet pinned_serials() const;  // those that other Locks objects have pinned

  // The right to write belongs to a process, which may claim it through several handles.
  // Throws BusyError if another process is in the way; `remedy` ends the message.
  void check_writers(bool shared, std::string_view remedy) const;
  void claim_writer(bool shared) const;  // under the commit lock
  [[nodiscard]] std::vector<int64_t> writers() const;

  // Claims the lowest free number below `count` for this object. Returns nothing if all are taken.
  [[nodiscard]] std::optional<uint32_t> claim(LockRange range, uint32_t count) const;
  [[nodiscard]] bool held_by_another(LockRange range, uint32_t number) const;

  // Registers as a user of the rate limiter. Returns true if it has no other user.
  [[nodiscard]] bool join_limiter() const;

  // Runs `body`, which must not throw, with the shared index's counts locked, and returns its result. Returns
  // false if another handle keeps the counts locked for a tenth of a second.
  bool with_counts_locked(const std::function<bool()>& body) const;

  // The right to write the table of segments in the shared index. Nobody ever waits for it.
  [[nodiscard]] bool try_lock_table() const noexcept;
  void unlock_table() const noexcept;

  void unlock_all() const noexcept { unlock(0, 0); }

  static void before_fork();
  static void after_fork(bool in_child);

 private:
  using ByteLock = platform::ByteLock;

  bool take_commit_byte(ByteLock type, double timeout) const;
  bool try_lock(ByteLock type, int64_t byte) const;
  [[nodiscard]] std::optional<int64_t> find_lock(int64_t begin, int64_t end) const;
  void unlock(int64_t byte, int64_t count) const noexcept;

  File file_;
};

// Holds the commit lock for its lifetime.
class CommitLock {
 public:
  CommitLock(const Locks& locks, double timeout) : locks_(locks) { locks.lock_commit(timeout); }
  ~CommitLock() { locks_.unlock_commit(); }
  CommitLock(const CommitLock&) = delete;
  CommitLock& operator=(const CommitLock&) = delete;

 private:
  const Locks& locks_;
};

// Blocks commits for its lifetime, as far as Locks::pause_commits() can.
class CommitPause {
 public:
  explicit CommitPause(const Locks& locks) : locks_(locks) { locks.pause_commits(); }
  ~CommitPause() { locks_.unlock_commit(); }
  CommitPause(const CommitPause&) = delete;
  CommitPause& operator=(const CommitPause&) = delete;

 private:
  const Locks& locks_;
};

}  // namespace replaydb
