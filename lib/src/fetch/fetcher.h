#pragma once

#include "fetch/cache.h"
#include "fetch/range_reader.h"

namespace replaydb {

// A range of bytes in one section of a FileValue. `offset` counts from the section's start.
struct Piece {
  const FileValue& value;
  Section section;
  size_t offset;
  size_t size;

  [[nodiscard]] const std::byte* cached() const { return Cache::peek(value, section, offset, size); }
  [[nodiscard]] uint64_t file_offset() const { return value.section_offset(section) + offset; }
};

// Receives a piece that was neither cached nor planned. The bytes last until the next read into this buffer.
struct ReadBuffer {
  Bytes bytes;
  uint64_t value_offset = 0;  // the file offset of the value that `bytes` belong to
  // The buffer has `size` bytes of the file, from `offset` on.
  uint64_t offset = 0;
  uint64_t size = 0;  // reset this for a new snapshot, in which the value may lie elsewhere
};

// Gets the bytes of one snapshot's values from the cache or the file. Each thread has its own Fetcher.
//
// A plan is a list of pieces that are read together. The caller adds pieces with want(), and fetch() reads
// them: into the cache if it has room, and otherwise into the Fetcher's own buffer, the arena. The fetched
// bytes may name further pieces, which make up the next plan, or level. A plan only makes get() faster, so it
// may be a guess, and fetch() leaves read errors for get() to meet and report.
class Fetcher {
 public:
  static constexpr size_t kPlanBytes = 192 * kKiB;
  // Room for a full plan, the piece that filled it, and the key tiles of its frames.
  static constexpr size_t kArenaBytes = 768 * kKiB;

  struct Counts {
    uint64_t pieces = 0;
    uint64_t misses = 0;
  };

  explicit Fetcher(Cache& cache) : cache_(cache) {}

  // Switches to `file`, which must outlive its use, and forgets all that was planned or fetched.
  void use(const File* file);

  // Adds the piece to the plan. Returns false instead if the piece is at hand: cached, or fetched already.
  bool want(const Piece& piece) { return piece.cached() == nullptr && want_uncached(piece); }
  [[nodiscard]] bool plan_is_full() const { return planned_bytes_ >= kPlanBytes; }
  // Reads the plan, and ends it. The bytes of earlier plans stay until drop_fetched().
  void fetch();
  // Only asks the kernel to start reading the plan, and ends it. Such a plan may have any size.
  void read_ahead();
  void drop_fetched();
  [[nodiscard]] bool cold() const { return reader_.cold(); }

  // Null unless the piece is cached or fetched.
  [[nodiscard]] const std::byte* find_in_ram(const Piece& piece) const {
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
    Region* region;  // null unless the cache has admitted the piece's section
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
  std::vector<Fill> fills_;         // one for each of reads_; the region is null for a read into the arena
  std::vector<RangeRead> fetched_;  // the completed reads into the arena, sorted by offset
  Pages arena_;
  size_t arena_used_ = 0;
};

}  // namespace replaydb
