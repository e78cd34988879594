#include "index/shared_index.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/waiting.h"
#include "storage/directory.h"

namespace replaydb {
namespace {

struct Slot {
  uint64_t pid;
  uint64_t writer;
  uint64_t added;
  uint64_t sampled;
  uint64_t cache_hits;
  uint64_t cache_misses;
  uint64_t memory_bytes;
  uint64_t wait_nanoseconds;
};

constexpr uint64_t kCommitMarkAt = 0;
constexpr uint64_t kCountsAt = 64;
constexpr uint64_t kSlotsAt = 128;
constexpr uint32_t kSlots = 1022;
static_assert(kSlotsAt + kSlots * sizeof(Slot) == kTablePagesAt);

// A handle shows exact figures unless it has been busy for a while, and then it spends little on them.
constexpr double kWritesPerSecond = 500;
constexpr double kLongestBurst = 2;  // seconds' worth of writes

}  // namespace

SharedIndex::SharedIndex(const Path& directory, bool may_create)
    : file_(File::try_open(directory / kIndexFile, O_RDWR | (may_create ? O_CREAT : 0))),
      writable_(static_cast<bool>(file_)) {
  if (!file_) file_ = File::try_open(directory / kIndexFile, O_RDONLY);
  if (writable_ && may_create && file_.size() < kTablePagesAt)
    platform::allocate_file(file_.fd(), kTablePagesAt);
}

template <class T>
std::optional<T> SharedIndex::read(uint64_t offset) const {
  T value{};
  const ssize_t got = file_ ? pread(file_.fd(), &value, sizeof value, static_cast<off_t>(offset)) : 0;
  return got == sizeof value ? std::optional(value) : std::nullopt;
}

void SharedIndex::write(uint64_t offset, const auto& value) const {
  if (writable_) std::ignore = pwrite(file_.fd(), &value, sizeof value, static_cast<off_t>(offset));
}

std::optional<uint64_t> SharedIndex::commit_mark() const { return read<uint64_t>(kCommitMarkAt); }

// The caller has the commit lock.
void SharedIndex::announce_commit() const { write(kCommitMarkAt, commit_mark().value_or(0) + 1); }

bool SharedIndex::change_counts(const Locks& locks, const std::function<bool(LimiterCounts&)>& change) {
  const Lock lock(counts_mutex_);
  return locks.with_counts_locked([&] {
    LimiterCounts counts = read<LimiterCounts>(kCountsAt).value_or(LimiterCounts());
    const bool changed = change(counts);
    if (changed) write(kCountsAt, counts);
    return changed;
  });
}

void SharedIndex::publish(const Locks& locks) {
  const double now = coarse_seconds();
  if (!writable_ || next_write_at_ > now) return;
  const Lock lock(slot_mutex_);
  next_write_at_ = std::max(next_write_at_.load(), now - kLongestBurst) + 1 / kWritesPerSecond;
  try {
    if (!std::exchange(claimed_, true)) slot_ = locks.claim(LockRange::activity, kSlots);
  } catch (const IoError&) {
    return;  // a reader works where locks do not; it just goes unseen
  }
  if (!slot_) return;
  write(kSlotsAt + *slot_ * sizeof(Slot),
        Slot{static_cast<uint64_t>(getpid()), activity.writer, activity.added, activity.sampled,
             activity.cache_hits, activity.cache_misses, activity.memory_bytes, activity.wait_nanoseconds});
}

std::vector<Attachment> SharedIndex::attachments(const Locks& locks) const {
  std::vector<Attachment> found;
  for (uint32_t i = 0; i < kSlots; ++i) {
    const Slot slot = read<Slot>(kSlotsAt + i * sizeof(Slot)).value_or(Slot{});
    if (slot.pid == 0 || !locks.held_by_another(LockRange::activity, i)) continue;
    found.push_back({static_cast<int64_t>(slot.pid), slot.writer != 0, slot.added, slot.sampled,
                     slot.cache_hits, slot.cache_misses, slot.memory_bytes,
                     1e-9 * static_cast<double>(slot.wait_nanoseconds)});
  }
  return found;
}

}  // namespace replaydb
