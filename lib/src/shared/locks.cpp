#include "shared/locks.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>
#include <system_error>

#include "base/random.h"
#include "base/waiting.h"
#include "lmdb/directory.h"

namespace replaydb {
namespace {

constexpr int64_t kCommitByte = 0;
constexpr int64_t kQueueByte = 1;
constexpr int64_t kLimiterByte = 2;
constexpr int64_t kProbeByte = 3;
constexpr int64_t kCountsByte = 4;
constexpr int64_t kTableByte = 5;
// A pin locks one byte for each serial.
constexpr int64_t kPinBytes = int64_t{1} << 62;
constexpr int64_t kPinnableSerials = int64_t{1} << 61;

// A writer locks the byte that its process key names, so the lock itself tells who holds it.
constexpr int kNonceBits = 20;
constexpr int64_t kProcessKeys = int64_t{1} << 44;
constexpr int64_t kSoleWriters = kProcessKeys;
constexpr int64_t kSharedWriters = 2 * kProcessKeys;

int64_t process_key() {
  // Processes of different containers can have the same id.
  static const auto nonce = static_cast<int64_t>(Random::entropy() >> (64 - kNonceBits));
  return int64_t{getpid()} << kNonceBits | nonce;
}

int64_t pid_of_byte(int64_t byte) { return byte % kProcessKeys >> kNonceBits; }

struct OpenLockFiles {
  std::mutex mutex;
  std::set<int> descriptors;
};

OpenLockFiles& open_lock_files() {
  static auto* files = new OpenLockFiles;  // never destroyed: handles may close during exit
  return *files;
}

[[noreturn]] void fail_locking(int code, const Path& path) {
  fail<IoError>(
      "cannot lock {}: {}; keep the store on a local disk, and save it to this file system with `replaydb "
      "copy`",
      quote(path.native()), std::generic_category().message(code));
}

}  // namespace

Locks::Locks(const Path& directory, Access access) {
  const Path path = directory / kLockFile;
  const std::lock_guard lock(open_lock_files().mutex);
  file_ = access == Access::write ? File(path, O_RDWR | O_CREAT) : File::try_open(path, O_RDWR);
  if (!file_) file_ = File::try_open(path, O_RDONLY);
  if (access == Access::write) {
    try_lock(ByteLock::shared, kProbeByte);
    unlock(kProbeByte, 1);
  }
  if (file_) open_lock_files().descriptors.insert(file_.fd());
}

Locks::~Locks() {
  if (!file_) return;
  const std::lock_guard lock(open_lock_files().mutex);
  unlock(0, 0);  // a child that was just forked may still share the description
  open_lock_files().descriptors.erase(file_.fd());
  file_ = File();
}

void Locks::before_fork() { open_lock_files().mutex.lock(); }

void Locks::after_fork(bool in_child) {
  OpenLockFiles& files = open_lock_files();
  if (in_child) {
    for (const int descriptor : files.descriptors) ::close(descriptor);
    files.descriptors.clear();
  }
  files.mutex.unlock();
}

bool Locks::try_lock(ByteLock type, int64_t byte) const {
  const int code = platform::set_byte_lock(file_.fd(), type, {byte, 1});
  if (code != 0 && code != EAGAIN && code != EACCES) fail_locking(code, file_.path());
  return code == 0;
}

void Locks::unlock(int64_t byte, int64_t count) const noexcept {
  platform::set_byte_lock(file_.fd(), ByteLock::none, {byte, count});
}

std::optional<int64_t> Locks::find_lock(int64_t begin, int64_t end) const {
  if (!file_ || begin >= end) return {};
  std::optional<platform::ByteRange> held;
  if (const int code = platform::find_byte_lock(file_.fd(), {begin, end - begin}, held))
    fail_locking(code, file_.path());
  return held ? std::optional(std::max(held->begin, begin)) : std::nullopt;
}

bool Locks::take_commit_byte(ByteLock type, double timeout) const {
  // Only the holder of the queue byte tries for the commit byte, so a busy writer cannot starve a waiting
  // one.
  bool queued = false;
  const auto attempt = [&] {
    queued = queued || try_lock(type, kQueueByte);
    return queued && try_lock(type, kCommitByte);
  };
  bool locked = false;
  try {
    locked = poll_until(attempt, timeout);
  } catch (...) {
    unlock(kQueueByte, 1);
    throw;
  }
  unlock(kQueueByte, 1);
  return locked;
}

void Locks::lock_commit(double timeout) const {
  if (take_commit_byte(ByteLock::exclusive, timeout)) return;
  std::string others;
  for (const int64_t pid : writers()) others += pid == getpid() ? "" : fmt::format(" {}", pid);
  fail<BusyError>("store {}: another writer has been committing for {} s (process ids:{}); resume or end it",
                  quote(file_.path().parent_path().native()), timeout, others.empty() ? " unknown" : others);
}

void Locks::unlock_commit() const noexcept { unlock(kCommitByte, 1); }

void Locks::pause_commits() const {
  try {
    if (file_) take_commit_byte(ByteLock::shared, 1);
  } catch (const IoError&) {
    return;
  }
}

void Locks::pin_serials(uint64_t end) const noexcept {
  const auto count = static_cast<int64_t>(std::clamp<uint64_t>(end, 1, kPinnableSerials));
  platform::set_byte_lock(file_.fd(), ByteLock::shared, {kPinBytes, count});
  unlock(kPinBytes + count, 0);
}

void Locks::pin_all_serials() const {
  pin_serials(UINT64_MAX);
  const CommitPause until_the_running_commit_ends(*this);
}

SerialSet Locks::pinned_serials() const {
  int64_t end = kPinBytes;
  // Each probe names only one lock, so the next probe begins after it.
  for (;;) {
    std::optional<platform::ByteRange> held;
    platform::find_byte_lock(file_.fd(), {end, 0}, held);
    if (!held || held->begin + held->count <= end) return SerialSet::between(0, end - kPinBytes);
    end = held->begin + held->count;
  }
}

bool Locks::try_lock_table() const noexcept {
  return platform::set_byte_lock(file_.fd(), ByteLock::exclusive, {kTableByte, 1}) == 0;
}

void Locks::unlock_table() const noexcept { unlock(kTableByte, 1); }

bool Locks::with_counts_locked(const std::function<bool()>& body) const {
  const Uninterruptible brief;
  if (!poll_until([&] { return try_lock(ByteLock::exclusive, kCountsByte); }, 0.1)) return false;
  const bool result = body();
  unlock(kCountsByte, 1);
  return result;
}

void Locks::check_writers(bool shared, std::string_view remedy) const {
  for (const int64_t base : {kSoleWriters, kSharedWriters}) {
    if (shared && base == kSharedWriters) return;
    const int64_t mine = base + process_key();
    auto other = find_lock(base, mine);
    if (!other) other = find_lock(mine + 1, base + kProcessKeys);
    if (other) {
      fail<BusyError>("store {} is being written by process {}; {}",
                      quote(file_.path().parent_path().native()), pid_of_byte(*other), remedy);
    }
  }
}

void Locks::claim_writer(bool shared) const {
  try_lock(ByteLock::shared, (shared ? kSharedWriters : kSoleWriters) + process_key());
}

std::vector<int64_t> Locks::writers() const {
  std::set<int64_t> pids;
  std::vector<std::pair<int64_t, int64_t>> ranges = {{kSoleWriters, kSharedWriters + kProcessKeys}};
  while (!ranges.empty() && pids.size() < 65536) {
    const auto [begin, end] = ranges.back();
    ranges.pop_back();
    if (const auto byte = find_lock(begin, end)) {
      pids.insert(pid_of_byte(*byte));
      ranges.insert(ranges.end(), {{begin, *byte}, {*byte + 1, end}});
    }
  }
  return {pids.begin(), pids.end()};
}

std::optional<uint32_t> Locks::claim(LockRange range, uint32_t count) const {
  for (uint32_t number = 0; number < count; ++number) {
    if (try_lock(ByteLock::exclusive, static_cast<int64_t>(range) + number)) return number;
  }
  return {};
}

bool Locks::held_by_another(LockRange range, uint32_t number) const {
  const int64_t byte = static_cast<int64_t>(range) + number;
  return find_lock(byte, byte + 1).has_value();
}

bool Locks::join_limiter() const {
  try_lock(ByteLock::shared, kLimiterByte);
  return !find_lock(kLimiterByte, kLimiterByte + 1);
}

}  // namespace replaydb
