#include "shared/shared_index.h"

#include <unistd.h>

#include "base/waiting.h"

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
constexpr uint32_t kSlots = 894;
// The free list's checksums are stored as a u64 size, followed by a record of that size.
constexpr uint64_t kFreeListSumsAt = kSlotsAt + kSlots * sizeof(Slot);
static_assert(kFreeListSumsAt + sizeof(uint64_t) + FreeListSums::kMaxBytes <= kTableBlocksAt);

// These limits form a token bucket: a handle's published figures are exact unless the handle has been busy
// for a while, and then publishing them costs little.
constexpr double kWritesPerSecond = 500;
constexpr double kLongestBurst = 2;  // seconds' worth of writes

}  // namespace

SharedIndex::SharedIndex(const Path& directory, bool may_create)
    : index_(directory, kTableBlocksAt, may_create) {
  if (writable() && may_create && index_.file().size() < kTableBlocksAt)
    platform::allocate_file(index_.file().fd(), kTableBlocksAt);
}

template <class T>
std::optional<T> SharedIndex::read(uint64_t offset) const {
  T value{};
  return index_.read(offset, std::as_writable_bytes(std::span(&value, 1))) ? std::optional(value)
                                                                           : std::nullopt;
}

bool SharedIndex::write(uint64_t offset, ByteSpan bytes) const {
  return writable() && pwrite(index_.file().fd(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) ==
                           std::ssize(bytes);
}

std::optional<FreeListSums> SharedIndex::free_list_sums() const {
  const uint64_t size = read<uint64_t>(kFreeListSumsAt).value_or(0);
  if (size == 0 || size > FreeListSums::kMaxBytes) return {};
  Bytes record(size);
  if (!index_.read(kFreeListSumsAt + sizeof size, record)) return {};
  try {
    return decode_record<FreeListSums>(record, "the shared index");
  } catch (const Error&) {
    return {};
  }
}

void SharedIndex::set_free_list_sums(const FreeListSums& sums) const {
  const Bytes record = encode_record(sums);
  Bytes bytes(sizeof(uint64_t) + record.size());
  save(bytes.data(), uint64_t{record.size()});
  copy_bytes(&bytes[sizeof(uint64_t)], record);
  write(kFreeListSumsAt, bytes);
}

std::optional<uint64_t> SharedIndex::commit_mark() const { return read<uint64_t>(kCommitMarkAt); }

void SharedIndex::announce_commit() const {
  const uint64_t mark = commit_mark().value_or(0) + 1;
  write(kCommitMarkAt, bytes_of(mark));
}

bool SharedIndex::change_counts(const Locks& locks, const std::function<bool(LimiterCounts&)>& change) {
  const Lock lock(counts_mutex_);
  int error = 0;
  const bool changed = locks.with_counts_locked([&]() UNCHECKED_LOCKS {
    error = index_.follow_replacement();
    const LimiterCounts stored = read<LimiterCounts>(kCountsAt).value_or(LimiterCounts());
    LimiterCounts counts{stored.inserted + unwritten_counts_.inserted,
                         stored.sampled + unwritten_counts_.sampled};
    if (error != 0) return false;
    LimiterCounts wanted = counts;
    const bool accepted = change(wanted);
    if (!accepted && unwritten_counts_.inserted == 0 && unwritten_counts_.sampled == 0) return false;
    if (accepted) counts = wanted;
    unwritten_counts_ = write(kCountsAt, bytes_of(counts)) ? LimiterCounts()
                                                           : LimiterCounts{counts.inserted - stored.inserted,
                                                                           counts.sampled - stored.sampled};
    return accepted;
  });
  if (error != 0) fail_system(error, "open", index_.file().path());
  return changed;
}

void SharedIndex::publish(const Locks& locks) {
  const double now = coarse_seconds();
  if (!writable() || next_write_at_ > now) return;
  const Lock lock(slot_mutex_);
  next_write_at_ = std::max(next_write_at_.load(), now - kLongestBurst) + 1 / kWritesPerSecond;
  try {
    if (!std::exchange(claimed_, true)) slot_ = locks.claim(LockRange::activity, kSlots);
  } catch (const IoError&) {
    return;  // a reader still works without locks, but others cannot see it
  }
  if (!slot_) return;
  const Slot slot{static_cast<uint64_t>(getpid()),
                  activity.writer,
                  activity.added,
                  activity.sampled,
                  activity.cache_hits,
                  activity.cache_misses,
                  activity.memory_bytes,
                  activity.wait_nanoseconds};
  write(kSlotsAt + *slot_ * sizeof(Slot), bytes_of(slot));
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
