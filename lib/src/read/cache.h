#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "base/file.h"
#include "read/segment.h"

namespace replaydb {

// A section of one segment in RAM, filled a block at a time as it is read.
class Region {
 public:
  static constexpr size_t kBlockBytes = 16 * kKiB;

  Region(size_t size, std::atomic<uint64_t>& account);
  ~Region();

  [[nodiscard]] const std::byte* data() const { return pages_.data(); }
  [[nodiscard]] bool has(size_t offset, size_t size) const {
    if (missing_.load(std::memory_order_acquire) == 0) return true;
    for (size_t block = offset / kBlockBytes; block * kBlockBytes < offset + size; ++block) {
      if (!filled_[block].load(std::memory_order_acquire)) return false;
    }
    return true;
  }
  void fill(const File& file, uint64_t file_offset, size_t offset, size_t size);
  void fill(std::span<const ByteSpan> all);

 private:
  Pages pages_;
  size_t size_;
  std::atomic<uint64_t>& account_;
  std::unique_ptr<std::atomic<bool>[]> filled_;
  std::atomic<size_t> missing_;
  std::mutex filling_;
};

// What one thread needs to read. A pointer that a fetch returns lasts until the thread's next fetch.
struct ReadBuffer {
  Bytes bytes;
  const Segment* segment = nullptr;  // whose bytes those are, from `offset` on
  uint64_t salt = 0;
  uint64_t offset = 0;
  uint64_t size = 0;
  uint64_t hits = 0;
  uint64_t misses = 0;
};

// Sections are admitted first come, first served, and stay until their segment goes or the budget shrinks:
// under random sampling, replacing one by another gains nothing. The rest is read with pread each time.
class Cache {
 public:
  struct Extent {
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  // Thread-safe. `offset` counts from the section's start.
  const std::byte* fetch(const File& file, const Segment& segment, Section section, size_t offset,
                         size_t size, ReadBuffer& buffer) {
    if (const std::byte* bytes = peek(segment, section, offset, size)) {
      ++buffer.hits;
      return bytes;
    }
    return miss(file, segment, section, offset, size, buffer);
  }

  // Null unless the bytes are in RAM.
  static const std::byte* peek(const Segment& segment, Section section, size_t offset, size_t size) {
    if (segment.is_draft) {
      const auto& draft = static_cast<const Draft&>(segment);
      return (section == Section::rows ? draft.row_data : draft.heap_data).get() + offset;
    }
    const Region* region = segment.cached[static_cast<size_t>(section)].load(std::memory_order_acquire);
    return region != nullptr && region->has(offset, size) ? region->data() + offset : nullptr;
  }

  // What a fetch of these bytes would read from the file.
  Extent extent(const Segment& segment, Section section, size_t offset, size_t size);

  // A filled region for a section that was just written, or null if there is no room. Thread-safe.
  std::unique_ptr<Region> warm(Section section, std::span<const ByteSpan> pieces);

  // Drops sections to get within `limit`, and heaps also to make room for rows. Not during a fetch.
  void fit(uint64_t limit, const std::vector<std::unique_ptr<Segment>>& segments);
  [[nodiscard]] uint64_t bytes() const { return used_[0] + used_[1]; }

 private:
  Region* admit(const Segment& segment, Section section);
  [[nodiscard]] bool has_room(size_t size) const { return bytes() + round_up(size, kPageBytes) <= limit_; }
  const std::byte* miss(const File& file, const Segment& segment, Section section, size_t offset, size_t size,
                        ReadBuffer& buffer);

  std::atomic<uint64_t> limit_ = 0;
  std::array<std::atomic<uint64_t>, 2> used_{};
  std::atomic<uint64_t> refused_rows_bytes_ = 0;
  std::mutex admitting_;
};

// Lets the disk work on all of a batch's misses at once. That costs a system call each, so it starts only
// when a few probes find that the page cache does not have them.
class Announcer {
 public:
  void begin_batch() {
    probes_ = 8;
    cold_batches_ -= cold_batches_ > 0 ? 1 : 0;
  }
  [[nodiscard]] bool listening() const { return cold() || probes_ > 0; }
  [[nodiscard]] bool cold() const { return cold_batches_ > 0; }
  // Extents that touch become one request, so the last one waits for finish().
  void expect(const File& file, Cache::Extent extent);
  void finish(const File& file);

 private:
  int probes_ = 0;
  int cold_batches_ = 0;
  uint64_t begin_ = 0;
  uint64_t end_ = 0;
};

}  // namespace replaydb
