#pragma once

#include <deque>
#include <map>
#include <optional>

#include "base/fork.h"
#include "base/mutex.h"
#include "fetch/file_value.h"
#include "shared/mapping.h"

namespace replaydb {

// One section of the data file in the cache. All FileValues that name the section share its Region. A Region
// is loaded from its start on, and only the loaded bytes are read through its mapping, so that a batch never
// waits for the disk one page fault at a time. Thread-safe, with no lock.
class Region {
 public:
  // Null unless the range is loaded. The bytes are good only for a guess or a prefetch.
  [[nodiscard]] const std::byte* peek(size_t offset, size_t size) const {
    return is_loaded(offset, size) ? mapping_->data() + offset : nullptr;
  }
  // Returns false if the range must be read from the file instead.
  [[nodiscard, gnu::always_inline]] bool copy(size_t offset, std::span<std::byte> out) const {
    if (!is_loaded(offset, out.size())) return false;
    if (mapping_->copy(offset, out)) return true;
    loaded_bytes_ = 0;
    return false;
  }
  [[nodiscard]] size_t missing_bytes() const { return place_.size - loaded_bytes_; }

 private:
  friend class Cache;

  struct Place {
    uint64_t priority;
    File::Identity file;
    uint64_t offset;
    size_t size;
    auto operator<=>(const Place&) const = default;
  };

  Region(const Place& place, uint64_t generation) : place_(place), generation_(generation) {}
  [[nodiscard]] bool is_loaded(size_t offset, size_t size) const {
    return offset + std::max<size_t>(size, 1) <= loaded_bytes_.load(std::memory_order_acquire);
  }
  [[nodiscard]] uint64_t memory_bytes() const { return Mapping::memory_bytes(place_.offset, place_.size); }

  mutable std::atomic<size_t> loaded_bytes_ = 0;
  std::unique_ptr<const Mapping> mapping_;  // null until the first load
  std::atomic<bool> may_load_ = true;       // false while a thread loads the Region
  const Place place_;
  const uint64_t generation_;                 // of the reader that asked for the Region first
  std::vector<std::atomic<Region*>*> users_;  // under the cache's mutex; empty once the Region is dropped
};

// The sections of segments and overlays that a process has mapped, for all its handles on one store. The rest
// is read from the file each time. Thread-safe.
//
// The live store and each checkpoint that is read get equal room, or less if they need less. Within its room,
// each keeps the sections of the highest priority among those that were asked for. Under random sampling any
// choice is as good as another, and this one is the same in every process, so they share their pages.
class Cache : public std::enable_shared_from_this<Cache> {
 public:
  // While a guard lives, no Region that its holder may have seen is freed. A thread needs a guard to fetch
  // while another thread may use the cache.
  class ReadGuard {
   public:
    explicit ReadGuard(Cache& cache);
    ~ReadGuard();
    ReadGuard(const ReadGuard&) = delete;
    ReadGuard& operator=(const ReadGuard&) = delete;

   private:
    Cache& cache_;
    uint64_t number_;
  };

  // What one thread keeps through one call, so that most refusals take no lock.
  struct Admission {
    uint64_t generation = 0;                     // the generation_id() of the snapshot that is read
    std::optional<uint64_t> refused_priority{};  // as of the call's first miss
  };

  // A FileValue keeps its cache alive, so a cache is always shared.
  static std::shared_ptr<Cache> make() { return std::shared_ptr<Cache>(new Cache); }

  // Returns the section's Region if more of it can be loaded. It may take the place of other Regions. `file`
  // has the value.
  Region* admit(const FileValue& value, Section section, const File& file, Admission& admission);
  // Loads up to `most_bytes` more of a Region, and returns how many it tried to load. It reports no errors:
  // a Region that cannot be mapped or read is dropped, so a later miss tries again.
  size_t load(Region& region, const File& file, size_t most_bytes);
  // Call this when the kernel has taken mapped pages back. All Regions are then loaded anew.
  void unload_all();
  // Drops the Regions that only `value` uses. Its destructor calls this.
  void release(const FileValue& value);

  // Drops Regions to get within `limit`.
  void fit(uint64_t limit);
  [[nodiscard]] uint64_t bytes() const { return mapped_bytes_; }

 private:
  using Regions = std::map<Region::Place, std::unique_ptr<Region>>;
  struct Group {
    Regions regions;  // the lowest priority first
    uint64_t bytes = 0;
    // The priority and the size of the last section that was dropped for lack of room. Until it would fit
    // again, that section and all below it are refused.
    uint64_t refused_priority = 0;
    uint64_t refused_bytes = 0;
  };
  struct Dropped {
    std::unique_ptr<Region> region;
    uint64_t last_guard;  // the number of the newest ReadGuard that may have seen the region
  };

  Cache() = default;
  uint64_t refused_priority(uint64_t generation);
  Region* attach(const FileValue& value, Section section, const File& file, uint64_t generation);
  Group& largest_group(uint64_t generation_on_a_tie) REQUIRES(mutex_);
  void drop(Region& region) REQUIRES(mutex_);
  void drop_excess(uint64_t generation_on_a_tie) REQUIRES(mutex_);
  void free_unguarded() REQUIRES(mutex_);

  const uint64_t fork_count_ = fork_count();
  std::atomic<uint64_t> limit_ = 0;
  std::atomic<uint64_t> admitted_bytes_ = 0;
  std::atomic<uint64_t> mapped_bytes_ = 0;  // with the dropped Regions that are not freed yet
  Mutex mutex_;
  std::map<uint64_t, Group> groups_ GUARDED_BY(mutex_);  // by generation; none is empty
  std::deque<Dropped> dropped_ GUARDED_BY(mutex_);
  std::vector<uint64_t> guards_ GUARDED_BY(mutex_);  // the live ReadGuards' numbers, ascending
  uint64_t last_guard_ GUARDED_BY(mutex_) = 0;
};

}  // namespace replaydb
