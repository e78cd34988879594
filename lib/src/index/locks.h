#pragma once

#include <optional>
#include <vector>

#include "base/file.h"

namespace replaydb {

// The locks between processes: OFD locks on bytes of one file. The kernel drops them when the process dies,
// and a forked child closes its copy. Readers need none.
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

  // The right to write belongs to a process, which may claim it through several handles.
  // Throws BusyError if another process is in the way; `remedy` ends the message.
  void check_writers(bool shared, std::string_view remedy) const;
  void claim_writer(bool shared) const;  // under the commit lock
  [[nodiscard]] std::vector<int64_t> writers() const;

  // Numbered places, each held by one handle.
  enum class Place : int64_t { lane = 1 << 16, slot = 1 << 17 };
  [[nodiscard]] std::optional<uint32_t> claim(Place place, uint32_t count) const;
  [[nodiscard]] bool held_by_another(Place place, uint32_t number) const;

  // Joins the limiter's users, and says whether there were none.
  [[nodiscard]] bool join_limiter() const;

  static void before_fork();
  static void after_fork(bool in_child);

 private:
  bool try_lock(short type, int64_t byte) const;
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

}  // namespace replaydb
