#pragma once

#include <functional>

#include "read/cache.h"
#include "read/catalog.h"

namespace replaydb {

// Reads checked rows and follows the links between them. One thread at a time.
class Rows {
 public:
  Rows(const Catalog& catalog, Cache& cache) : catalog_(catalog), cache_(cache) {}

  // Valid until the next call on this object.
  const std::byte* fetch(Place place) {
    const Segment& segment = *place.segment;
    const size_t offset = size_t{place.row} * segment.row_bytes;
    const std::byte* row =
        cache_.fetch(catalog_.file(), segment, Section::front, offset, segment.row_bytes, buffer);
    if (!segment.is_draft &&
        load<uint32_t>(row) != record_checksum(row, segment.row_bytes, segment.salt + offset)) {
      fail_segment(segment, "a step is damaged");
    }
    return row;
  }
  RowHeader header(Place place) { return load<RowHeader>(fetch(place)); }

  // These return no place if there is none. Steps before the head may still be found.
  Place find(uint64_t id);
  Place find_live(uint64_t id);
  Place next(Place place, const RowHeader& header);  // in the stream, whichever episode it is of

  // Moves to the episode's next step, or with `across_episodes` the stream's. Returns that row, or null.
  const std::byte* advance(Place& place, RowHeader& header, bool across_episodes = false);

  // `visit` may read other rows.
  void each_entry(const Segment& segment, Directory directory,
                  const std::function<void(const DirectoryEntry&)>& visit);

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  [[nodiscard]] Cache& cache() const { return cache_; }

  ReadBuffer buffer;

 private:
  DirectoryEntry entry(const Segment& segment, Directory directory, size_t index);
  Place search(const Segment& segment, Directory directory, uint64_t key);

  const Catalog& catalog_;
  Cache& cache_;
  ReadBuffer directory_buffer_;
};

}  // namespace replaydb
