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

Region* Cache::admit(const FileValue& value, Section section, const File& file, Admission& admission) {
  Region* region = value.region(section);
  if (region == nullptr && value.is_cacheable) {
    if (!admission.refused_priority) admission.refused_priority = refused_priority(admission.generation);
    const uint64_t priority = priority_of(value, section);
    const size_t size = value.section_bytes[static_cast<size_t>(section)];
    if (priority <= *admission.refused_priority || size == 0 ||
        Mapping::memory_bytes(value.section_offset(section), size) > limit_)
      return nullptr;
    region = attach(value, section, file, admission.generation);
    if (region == nullptr) admission.refused_priority = priority;
  }
  return region != nullptr && region->may_load_ ? region : nullptr;
}

uint64_t Cache::refused_priority(uint64_t generation) {
  const Lock lock(mutex_);
  const auto found = groups_.find(generation);
  if (found == groups_.end()) return 0;
  Group& group = found->second;
  if (admitted_bytes_ + group.refused_bytes <= limit_ ||
      group.bytes + group.refused_bytes < largest_group(generation).bytes)
    group.refused_priority = 0;
  return group.refused_priority;
}

Region* Cache::attach(const FileValue& value, Section section, const File& file, uint64_t generation) {
  const Region::Place place{priority_of(value, section), file.identity(), value.section_offset(section),
                            value.section_bytes[static_cast<size_t>(section)]};
  auto& slot = value.cached[static_cast<size_t>(section)];
  const Lock lock(mutex_);
  if (slot != nullptr) return slot;
  const auto has_place = [&](const auto& group) { return group.second.regions.contains(place); };
  auto owner = std::ranges::find_if(groups_, has_place);
  if (owner == groups_.end()) {
    // All that can throw comes first, so that no Group is left empty, and no Region without a user.
    Regions made;
    Region& region =
        *made.emplace(place, std::unique_ptr<Region>(new Region(place, generation))).first->second;
    region.users_.reserve(1);
    owner = groups_.try_emplace(generation).first;
    owner->second.regions.merge(made);
    owner->second.bytes += region.memory_bytes();
    admitted_bytes_ += region.memory_bytes();
  }
  Region& region = *owner->second.regions.at(place);
  region.users_.push_back(&slot);
  value.cache = shared_from_this();
  slot = &region;
  drop_excess(generation);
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
    if (!region.mapping_) {
      drop(region);
      return most_bytes;
    }
    mapped_bytes_ += region.memory_bytes();
  }
  schedule_point("loading a region");
  size_t begin = region.loaded_bytes_;
  const size_t size = std::min(most_bytes, region.place_.size - begin);
  if (size > 0) {
    file.read_ahead(region.place_.offset + begin, size);
    if (!region.mapping_->populate(begin, size)) {
      const Lock lock(mutex_);
      if (!region.users_.empty()) drop(region);
      return most_bytes;
    }
    region.loaded_bytes_.compare_exchange_strong(begin, begin + size);  // unless it was unloaded meanwhile
  }
  region.may_load_ = true;
  return size;
}

void Cache::unload_all() {
  const Lock lock(mutex_);
  for (const auto& [generation, group] : groups_) {
    for (const auto& [place, region] : group.regions) region->loaded_bytes_ = 0;
  }
}

void Cache::release(const FileValue& value) {
  if (fork_count_ != fork_count()) return;  // in a forked child, the mutex may be locked for good
  const Lock lock(mutex_);
  for (auto& slot : value.cached) {
    Region* region = slot;
    if (region == nullptr) continue;
    std::erase(region->users_, &slot);
    if (region->users_.empty()) drop(*region);
  }
  free_unguarded();
}

void Cache::fit(uint64_t limit) {
  limit_.store(limit, std::memory_order_relaxed);
  if (admitted_bytes_ <= limit) return;
  const Lock lock(mutex_);
  drop_excess(0);
  free_unguarded();
}

// A tie goes against the group that asks, or two groups would take a section from each other for ever.
Cache::Group& Cache::largest_group(uint64_t generation_on_a_tie) {
  const auto rank = [&](const auto& group) {
    return std::pair(group.second.bytes, group.first == generation_on_a_tie);
  };
  return std::ranges::max_element(groups_, {}, rank)->second;
}

void Cache::drop(Region& region) {
  Group& group = groups_.at(region.generation_);
  Dropped& dropped = dropped_.emplace_back();
  dropped = {std::move(group.regions.extract(region.place_).mapped()), last_guard_};
  for (std::atomic<Region*>* slot : std::exchange(region.users_, {})) *slot = nullptr;
  group.bytes -= region.memory_bytes();
  admitted_bytes_ -= region.memory_bytes();
  if (group.regions.empty()) groups_.erase(region.generation_);
}

void Cache::drop_excess(uint64_t generation_on_a_tie) {
  while (admitted_bytes_ > limit_) {
    Group& group = largest_group(generation_on_a_tie);
    Region& lowest = *group.regions.begin()->second;
    if (lowest.place_.priority > group.refused_priority) {
      group.refused_priority = lowest.place_.priority;
      group.refused_bytes = lowest.memory_bytes();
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
