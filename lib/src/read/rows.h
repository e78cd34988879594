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
  const std::byte* fetch(RowRef place) {
    const size_t size = place.segment->row_bytes;
    return checked(
        place, cache_.fetch(catalog_.file(), *place.segment, Section::rows, place.row * size, size, buffer));
  }
  static const std::byte* checked(RowRef place, const std::byte* row) {
    const Segment& segment = *place.segment;
    if (!segment.is_draft &&
        !is_sealed(segment, size_t{place.row} * segment.row_bytes, {row, segment.row_bytes}))
      fail_segment(segment, "a step is damaged");
    return row;
  }
  RowHeader header(RowRef place) { return load<RowHeader>(fetch(place)); }

  // These return no place if there is none. Steps before the head may still be found.
  RowRef find(uint64_t id) {
    const auto [span, segment] = catalog_.span_of(id);
    if (segment == nullptr) return {};
    if (span.row == IdSpan::kScattered) return search(*segment, Directory::ids, id);
    return {segment, static_cast<uint32_t>(span.row + (id - span.first))};
  }
  RowRef find_live(uint64_t id);
  RowRef next(RowRef place, const RowHeader& header);  // in the stream, whichever episode it is of

  // Moves to the episode's next step, or with `across_episodes` the stream's. Returns that row, or null.
  const std::byte* advance(RowRef& place, RowHeader& header, bool across_episodes = false);

  // `visit` may read other rows.
  void each_entry(const Segment& segment, Directory directory,
                  const std::function<void(const DirectoryEntry&)>& visit);

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  [[nodiscard]] Cache& cache() const { return cache_; }

  ReadBuffer buffer;

 private:
  DirectoryEntry entry(const Segment& segment, Directory directory, size_t index);
  RowRef search(const Segment& segment, Directory directory, uint64_t key);

  const Catalog& catalog_;
  Cache& cache_;
  ReadBuffer directory_buffer_;
};

}  // namespace replaydb
