#pragma once

#include "base/invariant.h"
#include "base/step_set.h"
#include "format/segment_format.h"
#include "schema/schema.h"

// The values that hold updates and drops, as plain data with no locks. docs/format.md describes the bytes.
//
// Segments never change, so an update is stored beside them:
// - A cell is the update of one column of one step: the new value, or for a column with frames a BlobCell.
//   A small twin's cell is the blob itself.
// - A blob is the new value of a column with frames: its frame references, and all its tiles.
// - A pack stores the blobs of one column for several steps.
// - The journal has the cells of the latest commits, and every handle keeps it in RAM.
// - An overlay has one column's cells for a range of seqs. A full journal is folded (merged) into overlays.
//
// A read looks in its handle's write buffers, then in the journal, then in the overlay, and then in the
// step's row. An overlay or a pack is two LMDB values: its entry, and its bytes.
namespace replaydb {

struct BlobCell {
  uint64_t pack;    // the pack's serial
  uint32_t offset;  // in the pack's bytes
  uint32_t size;
  uint32_t checksum;
  uint32_t is_newest;  // set for the pack's newest step, whose eviction releases the pack
};
static_assert(sizeof(BlobCell) == 24);

inline size_t cell_bytes(const ColumnSpec& column) {
  constexpr size_t kTileHeaderBytes = 8;
  if (column.is_small_twin()) return kFrameRefBytes + kTileHeaderBytes + column.bytes;
  return column.framed() ? sizeof(BlobCell) : column.bytes;
}
inline uint32_t blob_checksum(ByteSpan blob) { return static_cast<uint32_t>(hash64(blob)); }

// Describes one blob of a pack. Unless the step was evicted or dropped, its cell refers to that blob.
struct PackRow {
  uint32_t checksum;
  uint32_t stream;
  uint64_t seq;
  uint32_t offset;
  uint32_t size;
  uint32_t blob_checksum;
  uint32_t unused;
};
static_assert(sizeof(PackRow) == sizeof(RowHeader));

// A pack has blobs of one column. Its bytes are a PackRow for each step, and then the blobs.
struct PackEntry {
  uint64_t serial = 0;
  uint64_t salt = 0;  // random; the salt plus a row's offset seeds the row's checksum
  uint32_t column = 0;
  uint32_t rows = 0;
  uint32_t blob_bytes = 0;

  static PackEntry from(const SegmentEntry& stored);  // as LmdbReader decodes it
  [[nodiscard]] Bytes encode() const;
  [[nodiscard]] uint64_t rows_bytes() const { return uint64_t{rows} * sizeof(PackRow); }
  [[nodiscard]] uint64_t used_bytes() const { return rows_bytes() + blob_bytes; }
  [[nodiscard]] uint64_t disk_bytes() const { return disk_bytes_of(used_bytes()); }
};

// The layout of a column's overlays. An overlay consists of lines, each with a checksum, a u32 with a bit for
// each cell that is set, and a few cells of consecutive seqs. Empty lines at the end are omitted.
struct OverlayShape {
  static constexpr size_t kLineHeaderBytes = 8;

  explicit OverlayShape(size_t cell)
      : cell_bytes(cell),
        line_bits(std::bit_width(std::clamp<size_t>(120 / std::max<size_t>(cell, 1), 1, 32)) - 1),
        line_bytes(std::max(kLineHeaderBytes + (cell << line_bits), sizeof(RowHeader))),
        overlay_bits(line_bits + std::bit_width(std::max<size_t>(512 * kKiB / line_bytes, 1)) - 1) {}

  [[nodiscard]] uint64_t first_seq(uint64_t seq) const { return seq >> overlay_bits << overlay_bits; }
  [[nodiscard]] uint64_t end_seq(uint64_t seq) const {
    return first_seq(seq) + (uint64_t{1} << overlay_bits);
  }
  [[nodiscard]] uint32_t line_of(uint64_t seq) const { return (seq - first_seq(seq)) >> line_bits; }
  [[nodiscard]] uint32_t slot_of(uint64_t seq) const { return seq & ((1U << line_bits) - 1); }
  // Returns null if the step's cell is not set.
  [[nodiscard]] const std::byte* cell_in(const std::byte* line, uint64_t seq) const {
    const bool set = (load<uint32_t>(line + sizeof(uint32_t)) >> slot_of(seq) & 1) != 0;
    return set ? line + kLineHeaderBytes + slot_of(seq) * cell_bytes : nullptr;
  }

  size_t cell_bytes;
  unsigned line_bits;  // log2 of a line's cells
  size_t line_bytes;
  unsigned overlay_bits;  // log2 of an overlay's cells
};

struct OverlayEntry {
  uint64_t serial = 0;
  uint64_t salt = 0;  // random; the salt plus a line's offset seeds the line's checksum
  uint32_t column = 0;
  uint64_t first_seq = 0;
  uint32_t lines = 0;
  uint32_t line_bytes = 0;

  static OverlayEntry from(const SegmentEntry& stored);  // as LmdbReader decodes it
  [[nodiscard]] Bytes encode() const;
  [[nodiscard]] uint64_t used_bytes() const { return uint64_t{lines} * line_bytes; }
  [[nodiscard]] uint64_t disk_bytes() const { return disk_bytes_of(used_bytes()); }
};

// The cells of one commit. Later cells override earlier ones.
struct JournalRecord {
  struct Column {
    uint32_t column = 0;
    std::vector<uint64_t> seqs;
    Bytes cells;
    void fields(auto& io) { io(column, seqs, cells); }
  };

  uint64_t serial = 0;
  std::vector<Column> columns;
  void fields(auto& io) { io(serial, columns); }
};

// Every handle has the journal in RAM, so from this size on it is folded into overlays before it takes more.
inline constexpr uint64_t kJournalBytes = kChecked ? 4 * kKiB : 2 * kMiB;

// The dropped steps in one chunk of a StepSet. Each list is in the form that StepSet::bounds() returns.
struct DropRecord {
  uint64_t serial = 0;
  uint64_t first_seq = 0;
  std::vector<uint16_t> steps;
  std::vector<uint16_t> starts;     // the dropped steps that SegmentEntry::starts counts
  std::vector<uint16_t> open_ends;  // the dropped steps after which their episode could still go on
  void fields(auto& io) { io(serial, first_seq, steps, starts, open_ends); }
  [[nodiscard]] bool is_valid() const {
    return first_seq % StepSet::kChunkSteps == 0 && first_seq >> 62 == 0;
  }
};

}  // namespace replaydb
