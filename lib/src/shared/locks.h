#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "base/file.h"
#include "format/serial_set.h"

namespace replaydb {

// Runs of bytes of the lock file, one for each number that a handle can claim.
enum class LockRange : int64_t { writer = 1 << 16, activity = 1 << 17 };

// The locks between processes: OFD locks on bytes of one file. The kernel drops them when the process dies,
// and a forked child closes its copy. Handles that read need none. Thread-safe, but the threads of one
// object do not exclude each other.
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
  [[nodiscard]] bool is_commit_locked() const noexcept;  // by another Locks; false where locks do not work
  // Keeps commits out until unlock_commit(), without the right to write. Where that cannot be had within a
  // second, or at all, it returns all the same.
  void pause_commits() const;

  // Asks writers not to delete the values with serials from `begin` up to `end`, in place of any earlier pin,
  // while this object lives. Best effort: a writer on another host may not see the lock, a commit that is
  // under way has not seen it, and a writer on a full disk ignores it.
  void pin_serials(uint64_t begin, uint64_t end) const noexcept;
  // Pins every serial, and waits for the commit that is under way.
  void pin_all_serials() const;
  [[nodiscard]] SerialSet pinned_serials() const;  // by any other Locks

  // The right to write belongs to a process, which may claim it through several handles.
  // Throws BusyError if another process is in the way; `remedy` ends the message.
  void check_writers(bool shared, std::string_view remedy) const;
  void claim_writer(bool shared) const;  // under the commit lock
  [[nodiscard]] std::vector<int64_t> writers() const;

  // Numbers that are each held by one handle.
  [[nodiscard]] std::optional<uint32_t> claim(LockRange range, uint32_t count) const;
  [[nodiscard]] bool held_by_another(LockRange range, uint32_t number) const;

  // Joins the limiter's users, and says whether there were none.
  [[nodiscard]] bool join_limiter() const;

  // `body` may not throw. Returns what it does, or false if the counts stay locked for a tenth of a second.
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

class CommitLock {
 public:
  CommitLock(const Locks& locks, double timeout) : locks_(locks) { locks.lock_commit(timeout); }
  ~CommitLock() { locks_.unlock_commit(); }
  CommitLock(const CommitLock&) = delete;
  CommitLock& operator=(const CommitLock&) = delete;

 private:
  const Locks& locks_;
};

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
