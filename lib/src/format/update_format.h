#pragma once

#include "base/invariant.h"
#include "base/step_set.h"
#include "format/segment_format.h"
#include "schema/schema.h"

// The values that hold updates and drops. docs/format.md describes these bytes.
//
// An update gives a step a cell for a column: the value itself, or for a framed column the place of its blob
// in a pack. A cell in the journal counts before one in an overlay, and that before the step's row. An
// overlay or a pack is two LMDB values: its entry, and its bytes.
namespace replaydb {

struct BlobCell {
  uint64_t pack;    // its serial
  uint32_t offset;  // in the pack's bytes
  uint32_t size;
  uint32_t checksum;
  uint32_t is_newest;  // of the pack's steps, so that the pack goes when this one is evicted
};
static_assert(sizeof(BlobCell) == 24);

inline size_t cell_bytes(const ColumnSpec& column) {
  return column.framed() ? sizeof(BlobCell) : column.bytes;
}
inline uint32_t blob_checksum(ByteSpan blob) { return static_cast<uint32_t>(hash64(blob)); }

// A row of a pack. Each step of it that is not gone has a cell that leads here.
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
  uint64_t salt = 0;  // random; with its offset, it seeds each row's checksum
  uint32_t column = 0;
  uint32_t rows = 0;
  uint32_t blob_bytes = 0;

  static PackEntry from(const SegmentEntry& stored);  // as LmdbReader decodes it
  [[nodiscard]] Bytes encode() const;
  [[nodiscard]] uint64_t rows_bytes() const { return uint64_t{rows} * sizeof(PackRow); }
  [[nodiscard]] uint64_t used_bytes() const { return rows_bytes() + blob_bytes; }
  [[nodiscard]] uint64_t disk_bytes() const { return disk_bytes_of(used_bytes()); }
};

// An overlay has the cells of one column for consecutive seqs. Its rows are lines: a checksum, a u32 with a
// bit for each cell that is set, and a few cells. Lines after the last that has one are left out.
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
  // Null if it is not set.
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
  uint64_t salt = 0;  // random; with its offset, it seeds each line's checksum
  uint32_t column = 0;
  uint64_t first_seq = 0;
  uint32_t lines = 0;
  uint32_t line_bytes = 0;

  static OverlayEntry from(const SegmentEntry& stored);  // as LmdbReader decodes it
  [[nodiscard]] Bytes encode() const;
  [[nodiscard]] uint64_t used_bytes() const { return uint64_t{lines} * line_bytes; }
  [[nodiscard]] uint64_t disk_bytes() const { return disk_bytes_of(used_bytes()); }
};

// The cells of one commit. Later ones win.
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

// The dropped steps of one chunk of a StepSet, as its bounds.
struct DropRecord {
  uint64_t serial = 0;
  uint64_t first_seq = 0;
  std::vector<uint16_t> steps;
  std::vector<uint16_t> starts;  // those that a segment's entry counts as starts
  std::vector<uint16_t> tips;    // those after which their episodes could still go on
  void fields(auto& io) { io(serial, first_seq, steps, starts, tips); }
  [[nodiscard]] bool is_valid() const {
    return first_seq % StepSet::kChunkSteps == 0 && first_seq >> 62 == 0;
  }
};

}  // namespace replaydb
