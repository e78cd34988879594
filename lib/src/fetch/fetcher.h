#pragma once

#include "base/pages.h"
#include "fetch/cache.h"
#include "fetch/range_reader.h"
#include "fetch/reclaim_probe.h"

namespace replaydb {

// A range of bytes in one section of a FileValue. `offset` counts from the section's start.
struct Piece {
  const FileValue& value;
  Section section;
  size_t offset;
  size_t size;

  // Null unless the piece is in a write buffer.
  [[nodiscard]] const std::byte* buffered() const {
    const std::byte* bytes = value.buffered[static_cast<size_t>(section)];
    return bytes != nullptr ? bytes + offset : nullptr;
  }
  // Null unless the piece is in the cache. The bytes are good only for a guess or a prefetch.
  [[nodiscard]] const std::byte* peek_cached() const {
    const Region* region = value.region(section);
    return region != nullptr ? region->peek(offset, size) : nullptr;
  }
  [[nodiscard]] const std::byte* peek() const {
    const std::byte* bytes = peek_cached();
    return bytes != nullptr ? bytes : buffered();
  }
  [[nodiscard]] uint64_t file_offset() const { return value.section_offset(section) + offset; }
};

// Receives a piece that is cached, or that no plan has fetched. The bytes last until the next read into this
// buffer.
struct ReadBuffer {
  Bytes bytes;
  uint64_t value_offset = 0;  // the file offset of the value that `bytes` belong to
  // The buffer has `size` bytes of the file, from `offset` on.
  uint64_t offset = 0;
  uint64_t size = 0;  // reset this for a new snapshot, in which the value may lie elsewhere

  // Forgets what the buffer has, and returns room for `count` bytes.
  std::span<std::byte> reuse(size_t count) {
    size = 0;
    if (bytes.size() < count) bytes.resize(count);
    return {bytes.data(), count};
  }
};

// Gets the bytes of one snapshot's values from the cache or the file. Each thread has its own Fetcher.
//
// A plan is a list of pieces that are read together. The caller adds pieces with want(), and fetch() reads
// those that are not cached into the Fetcher's own buffer, the arena. The fetched
// bytes may name further pieces, which make up the next plan, or level. A plan only makes get() faster, so it
// may be a guess, and fetch() leaves read errors for get() to meet and report.
//
// Each read also pays for loading a little more of the sections that the cache has admitted.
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

  // Switches to a snapshot's file, which must outlive its use, and forgets all that was planned or fetched.
  void use(const File* file, uint64_t generation_id);

  // Adds the piece to the plan. Returns false instead if the piece is at hand: cached, or fetched already.
  bool want(const Piece& piece) {
    const std::byte* bytes = peek_to_plan(piece);
    if (bytes != nullptr) prefetch({bytes, piece.size});
    return bytes == nullptr && want_uncached(piece);
  }
  // Like Piece::peek(), for a caller that will plan the piece if the result is null.
  const std::byte* peek_to_plan(const Piece& piece) {
    const std::byte* bytes = piece.peek();
    if (bytes == nullptr || !probe_.finds_reclaimed(bytes)) return bytes;
    cache_.unload_all();
    return piece.buffered();
  }
  [[nodiscard]] bool plan_is_full() const { return planned_bytes_ >= kPlanBytes; }
  // Reads the plan, and ends it. The bytes of earlier plans stay until drop_fetched().
  void fetch();
  // Only asks the kernel to start reading the plan, and ends it. Such a plan may have any size.
  void read_ahead();
  void drop_fetched();
  [[nodiscard]] bool cold() const { return reader_.cold(); }

  // Null unless the piece is cached or fetched. The bytes are good only for a guess.
  [[nodiscard]] const std::byte* find_in_ram(const Piece& piece) const {
    const std::byte* bytes = piece.peek();
    return bytes != nullptr ? bytes : find_fetched(piece);
  }
  // Returns bytes that no other process can change, so a check of them stays true.
  [[gnu::always_inline]] const std::byte* get(const Piece& piece, ReadBuffer& buffer) {
    ++counts.pieces;
    const Region* region = piece.value.region(piece.section);
    if (region != nullptr && region->peek(piece.offset, piece.size) != nullptr &&
        region->copy(piece.offset, buffer.reuse(piece.size)))
      return buffer.bytes.data();
    const std::byte* bytes = piece.buffered();
    return bytes != nullptr ? bytes : get_uncached(piece, buffer);
  }

  Counts counts;

 private:
  struct Wanted {
    uint64_t offset;  // in the file
    uint32_t size;
    Region* region;  // null unless the cache has admitted the piece's section
  };

  bool want_uncached(const Piece& piece);
  void plan_read(const Wanted& wanted);
  void load_cache(std::span<const Wanted> misses);
  [[nodiscard]] const std::byte* find_fetched(const Piece& piece) const;
  const std::byte* get_uncached(const Piece& piece, ReadBuffer& buffer);
  const std::byte* read_now(const Piece& piece, ReadBuffer& buffer);

  Cache& cache_;
  Cache::Admission admission_;
  const File* file_ = nullptr;
  RangeReader reader_;
  ReclaimProbe probe_;
  size_t load_credit_ = 0;  // how many bytes of the cache this Fetcher's misses have paid for
  bool loads_wait_ = true;  // whether the last load waited for the disk
  std::vector<Wanted> wanted_;
  size_t planned_bytes_ = 0;
  std::vector<RangeRead> reads_;
  std::vector<RangeRead> fetched_;  // the completed reads into the arena, sorted by offset
  Pages arena_;
  size_t arena_used_ = 0;
};

}  // namespace replaydb
