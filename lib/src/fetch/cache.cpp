#include "fetch/cache.h"

#include <algorithm>

namespace replaydb {
namespace {

// A byte of an overlay saves the most reads, and one of a heap the fewest. Among equals the newest comes
// first, since a ring keeps it longest.
uint64_t priority_of(const FileValue& value, Section section) {
  const uint64_t rank = value.key.kind == Kind::overlay ? 3 : section == Section::rows ? 2 : 1;
  return rank << 62 | std::min(value.key.serial, (uint64_t{1} << 62) - 1);
}

}  // namespace

Region* Cache::admit(const FileValue& value, Section section, const File& file) {
  Region* region = value.region(section);
  if (region == nullptr && value.is_cacheable && priority_of(value, section) > refused_priority_)
    region = attach(value, section, file);
  return region != nullptr && region->may_load_ ? region : nullptr;
}

Region* Cache::attach(const FileValue& value, Section section, const File& file) {
  const uint64_t offset = value.section_offset(section);
  const size_t size = value.section_bytes[static_cast<size_t>(section)];
  if (size == 0 || Mapping::memory_bytes(offset, size) > limit_) return nullptr;
  const Region::Place place{priority_of(value, section), file.identity(), offset, size};
  std::unique_ptr<Region> made(new Region(place));
  made->users_.reserve(1);
  auto& slot = value.cached[static_cast<size_t>(section)];
  const Lock lock(mutex_);
  if (slot != nullptr) return slot;
  const auto [found, is_new] = regions_.try_emplace(place, std::move(made));
  Region& region = *found->second;
  if (is_new) admitted_bytes_ += region.memory_bytes();
  region.users_.push_back(&slot);
  value.cache = shared_from_this();
  slot = &region;
  drop_excess();
  return slot;
}

size_t Cache::load(Region& region, const File& file, size_t most_bytes) {
  if (!region.may_load_.exchange(false)) return 0;
  if (!region.mapping_) {
    const Lock lock(mutex_);
    if (region.users_.empty()) return 0;
    if (mapped_bytes_ + region.memory_bytes() > limit_) {  // until the dropped Regions are freed
      region.may_load_ = true;
      return 0;
    }
    region.mapping_ = Mapping::try_map(file, region.place_.offset, region.place_.size);
    if (!region.mapping_) return 0;
    mapped_bytes_ += region.memory_bytes();
  }
  schedule_point("loading a region");
  size_t begin = region.loaded_bytes_;
  const size_t size = std::min(most_bytes, region.place_.size - begin);
  if (size > 0) {
    file.read_ahead(region.place_.offset + begin, size);
    if (!region.mapping_->populate(begin, size)) {
      region.loaded_bytes_ = 0;
      return size;
    }
    region.loaded_bytes_.compare_exchange_strong(begin, begin + size);  // unless it was unloaded meanwhile
  }
  region.may_load_ = true;
  return size;
}

void Cache::unload_all() {
  const Lock lock(mutex_);
  for (const auto& [place, region] : regions_) region->loaded_bytes_ = 0;
}

void Cache::release(const FileValue& value) {
  if (fork_count_ != fork_count()) return;  // in a forked child, the mutex may be locked for good
  const Lock lock(mutex_);
  for (auto& slot : value.cached) {
    Region* region = slot;
    if (region == nullptr) continue;
    std::erase(region->users_, &slot);
    if (region->users_.empty()) drop(regions_.find(region->place_));
  }
  free_unguarded();
}

void Cache::fit(uint64_t limit) {
  limit_.store(limit, std::memory_order_relaxed);
  if (refused_priority_ != 0 && admitted_bytes_ + refused_bytes_ <= limit) refused_priority_ = 0;
  if (admitted_bytes_ <= limit) return;
  const Lock lock(mutex_);
  drop_excess();
  free_unguarded();
}

void Cache::drop(Regions::iterator region) {
  for (std::atomic<Region*>* slot : std::exchange(region->second->users_, {})) *slot = nullptr;
  admitted_bytes_ -= region->second->memory_bytes();
  dropped_.push_back({std::move(region->second), last_guard_});
  regions_.erase(region);
}

void Cache::drop_excess() {
  while (admitted_bytes_ > limit_) {
    const auto lowest = regions_.begin();
    if (lowest->first.priority > refused_priority_) {
      refused_bytes_ = lowest->second->memory_bytes();
      refused_priority_ = lowest->first.priority;
    }
    drop(lowest);
  }
}

void Cache::free_unguarded() {
  for (; !dropped_.empty() && (guards_.empty() || dropped_.front().last_guard < guards_[0]);
       dropped_.pop_front()) {
    const Region& region = *dropped_.front().region;
    if (region.mapping_) mapped_bytes_ -= region.memory_bytes();
  }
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
