#pragma once

#include "fetch/cache.h"
#include "fetch/range_reader.h"

namespace replaydb {

// Bytes of a value. `offset` counts from the section's start.
struct Piece {
  const FileValue& value;
  Section section;
  size_t offset;
  size_t size;

  [[nodiscard]] const std::byte* cached() const { return Cache::peek(value, section, offset, size); }
  [[nodiscard]] uint64_t file_offset() const { return value.section_offset(section) + offset; }
};

// Where a piece that was in no plan is read to. It lasts until the next one is.
struct ReadBuffer {
  Bytes bytes;
  uint64_t value_offset = 0;  // of the value that those bytes are of, from `offset` in the file on
  uint64_t offset = 0;
  uint64_t size = 0;  // set it to zero for another snapshot, in which the value may lie elsewhere
};

// Gets the bytes of one snapshot's values. A caller plans the pieces of one level with want(), and fetch()
// reads them together: into the cache if that has room, and else into a buffer of its own. A plan only makes
// get() faster, so it may be a guess, and an error in fetching it is left for get() to meet. One per thread.
class Fetcher {
 public:
  static constexpr size_t kPlanBytes = 192 * kKiB;
  // A full plan with the piece that filled it, and the keys of its frames.
  static constexpr size_t kArenaBytes = 768 * kKiB;

  struct Counts {
    uint64_t pieces = 0;
    uint64_t misses = 0;
  };

  explicit Fetcher(Cache& cache) : cache_(cache) {}

  // Forgets all that it has planned or fetched. The file must outlive its use.
  void use(const File* file);

  // Returns false if the piece is at hand already.
  bool want(const Piece& piece) { return piece.cached() == nullptr && want_uncached(piece); }
  [[nodiscard]] bool plan_is_full() const { return planned_bytes_ >= kPlanBytes; }
  // These two end the plan. What earlier ones fetched stays until drop_fetched().
  void fetch();
  void read_ahead();  // only starts the disk on it, so the plan may have any size
  void drop_fetched();
  [[nodiscard]] bool cold() const { return reader_.cold(); }

  // Null unless the piece is cached or fetched.
  [[nodiscard]] const std::byte* at_hand(const Piece& piece) const {
    const std::byte* bytes = piece.cached();
    return bytes != nullptr ? bytes : find_fetched(piece);
  }
  const std::byte* get(const Piece& piece, ReadBuffer& buffer) {
    ++counts.pieces;
    const std::byte* bytes = piece.cached();
    return bytes != nullptr ? bytes : get_uncached(piece, buffer);
  }

  Counts counts;

 private:
  struct Wanted {
    uint64_t offset;  // in the file
    uint32_t size;
    uint32_t in_region;
    Region* region;  // if the cache has admitted its section
  };
  struct Fill {
    Region* region;
    size_t block;
  };

  bool want_uncached(const Piece& piece);
  bool plan_fill(const Wanted& wanted);
  void plan_read(const Wanted& wanted);
  [[nodiscard]] const std::byte* find_fetched(const Piece& piece) const;
  const std::byte* get_uncached(const Piece& piece, ReadBuffer& buffer);
  const std::byte* read_now(const Piece& piece, ReadBuffer& buffer);

  Cache& cache_;
  const File* file_ = nullptr;
  RangeReader reader_;
  std::vector<Wanted> wanted_;
  size_t planned_bytes_ = 0;
  std::vector<RangeRead> reads_;
  std::vector<Fill> fills_;         // for each of the reads; no region for one into the arena
  std::vector<RangeRead> fetched_;  // into the arena, by offset
  Pages arena_;
  size_t arena_used_ = 0;
};

}  // namespace replaydb
