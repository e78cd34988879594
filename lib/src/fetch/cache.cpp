#include "fetch/cache.h"

#include <algorithm>

namespace replaydb {

Region::Region(size_t size, std::atomic<uint64_t>& account)
    : pages_(size),
      size_(size),
      account_(account),
      blocks_(new std::atomic<Block>[size / kBlockBytes + 1]()),
      missing_(round_up(size, kBlockBytes) / kBlockBytes) {
  account_ += pages_.size();
}

Region::~Region() { account_ -= pages_.size(); }

bool Region::claim(size_t block) {
  Block was = Block::empty;
  return blocks_[block].compare_exchange_strong(was, Block::filling);
}

void Region::end_claim(size_t block, bool filled) {
  blocks_[block] = filled ? Block::filled : Block::empty;
  if (filled) --missing_;
}

bool Region::fill(const File& file, uint64_t file_offset, size_t offset, size_t size) {
  for (size_t block = offset / kBlockBytes; block * kBlockBytes < offset + size; ++block) {
    if (blocks_[block] == Block::filled) continue;
    if (!claim(block)) return false;
    schedule_point("filling the cache");
    try {
      file.read(file_offset + block * kBlockBytes, block_bytes(block));
    } catch (...) {
      end_claim(block, false);
      throw;
    }
    end_claim(block, true);
  }
  return true;
}

void Region::fill(std::span<const ByteSpan> all) {
  join_bytes(pages_.data(), all);
  std::fill_n(blocks_.get(), missing_.load(), Block::filled);
  missing_ = 0;
}

Region* Cache::admit(const FileValue& value, Section section) {
  auto& slot = value.cached[static_cast<size_t>(section)];
  if (Region* region = slot.load()) return region;
  if (!value.is_cacheable) return nullptr;
  const size_t size = value.section_bytes[static_cast<size_t>(section)];
  if (!has_room(size)) {
    // Storing only when the counter must grow keeps threads from fighting over its cache line.
    std::atomic<uint64_t>& refused = refused_bytes_[rank_of(value, section)];
    if (section == Section::rows && refused.load(std::memory_order_relaxed) < size)
      refused.store(std::max<uint64_t>(size, kMiB), std::memory_order_relaxed);
    return nullptr;
  }
  const Lock lock(mutex_);
  if (slot.load() == nullptr && has_room(size)) attach(value, section, std::make_unique<Region>(size, used_));
  return slot;
}

void Cache::attach(const FileValue& value, Section section, std::unique_ptr<Region> region) {
  const Rank index = rank_of(value, section);
  if (admitted_[index].size() >= tidy_at_[index]) {
    std::erase_if(admitted_[index], [](const auto& admitted) { return admitted.expired(); });
    tidy_at_[index] = 2 * admitted_[index].size() + 16;
  }
  admitted_[index].push_back(value.weak_from_this());
  value.cached[static_cast<size_t>(section)] = region.release();
}

std::unique_ptr<Region> Cache::warm(std::span<const ByteSpan> pieces) {
  const size_t size = total_size(pieces);
  std::unique_ptr<Region> region;
  {
    const Lock lock(mutex_);
    if (size == 0 || !has_room(size)) return nullptr;
    region = std::make_unique<Region>(size, used_);
  }
  region->fill(pieces);
  return region;
}

void Cache::adopt(const FileValue& value, Section section, std::unique_ptr<Region> warmed) {
  const Lock lock(mutex_);
  if (warmed && value.is_cacheable && value.cached[static_cast<size_t>(section)] == nullptr)
    attach(value, section, std::move(warmed));
}

void Cache::fit(uint64_t limit) {
  limit_.store(limit, std::memory_order_relaxed);
  const auto none = [](const auto& refused) { return refused.load(std::memory_order_relaxed) == 0; };
  if (std::ranges::all_of(refused_bytes_, none) && used_ <= limit) return;
  const Lock lock(mutex_);
  const uint64_t for_overlays = 4 * refused_bytes_[kOverlay].exchange(0);
  drop_until(kHeap, limit - std::min(limit, for_overlays + 2 * refused_bytes_[kRows].exchange(0)));
  drop_until(kRows, limit - std::min(limit, for_overlays));
  drop_until(kOverlay, limit);
  free_unguarded();
}

void Cache::drop_until(Rank rank, uint64_t bytes) {
  const Section section = rank == kHeap ? Section::heap : Section::rows;
  auto& admitted = admitted_[rank];
  for (; !admitted.empty() && used_ - dropped_bytes_ > bytes; admitted.pop_front()) {
    const auto value = admitted.front().lock();
    if (!value) continue;
    Dropped& dropped = dropped_.emplace_back(Dropped{nullptr, last_guard_});
    dropped.region.reset(value->cached[static_cast<size_t>(section)].exchange(nullptr));
    dropped_bytes_ += dropped.region->memory_bytes();
  }
}

void Cache::free_unguarded() {
  for (; !dropped_.empty() && (guards_.empty() || dropped_.front().last_guard < guards_[0]);
       dropped_.pop_front())
    dropped_bytes_ -= dropped_.front().region->memory_bytes();
}

Cache::ReadGuard::ReadGuard(Cache& cache) : cache_(cache) {
  const Lock lock(cache.mutex_);
  number_ = cache.guards_.emplace_back(++cache.last_guard_);
}

Cache::ReadGuard::~ReadGuard() {
  const Lock lock(cache_.mutex_);
  std::erase(cache_.guards_, number_);
  cache_.free_unguarded();
}

}  // namespace replaydb
