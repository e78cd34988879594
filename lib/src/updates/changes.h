#pragma once

#include "format/update_format.h"
#include "table/segment_table.h"
#include "updates/cell_table.h"

// The updates and drops of one committed version, as they are in RAM. format/update_format.h defines the
// terms. These structs are immutable once loaded, so any thread may read them.
namespace replaydb {

struct Journal {
  std::shared_ptr<CellTable> table;  // shared with later versions, which append beyond the first `cells`
  size_t cells = 0;
  ColumnMask columns;
  uint64_t first_serial = 0;  // changes when the journal is folded
  uint64_t last_serial = 0;
  // The checksum of the last record. The serial alone does not identify that record, since the serials of a
  // commit that is rolled back are used again.
  uint64_t last_checksum = 0;
  uint64_t digest = 0;

  [[nodiscard]] const std::byte* find(size_t column, uint64_t seq) const {
    return columns.may_have(column) ? table->find(column, seq, cells).value_or(ByteSpan()).data() : nullptr;
  }
};

// A committed overlay: the cells of one column for a range of seqs.
struct Overlay : FileValue, OverlayEntry {
  Overlay(const OverlayEntry& entry, uint64_t offset)
      : FileValue(Kind::overlay, entry.serial, offset, entry.used_bytes(), 0), OverlayEntry(entry) {
    is_cacheable = true;
  }
};
using OverlayRef = std::shared_ptr<const Overlay>;

// The overlays of one column, in the order of their seqs.
struct OverlayRun {
  OverlayShape shape;
  uint64_t first_index = 0;
  std::vector<OverlayRef> overlays{};  // null where no step has a cell

  [[nodiscard]] const Overlay* overlay_of(uint64_t seq) const {
    const uint64_t index = (seq >> shape.overlay_bits) - first_index;
    return index < overlays.size() ? overlays[index].get() : nullptr;
  }
};

struct Overlays {
  std::vector<std::optional<OverlayRun>> by_column;
  std::vector<OverlayRef> by_serial;  // ascending
  ColumnMask columns;

  [[nodiscard]] const OverlayRun* of(size_t column) const {
    return column < by_column.size() && by_column[column] ? &*by_column[column] : nullptr;
  }
  [[nodiscard]] const OverlayShape& shape_of(const Overlay& overlay) const {
    return by_column[overlay.column]->shape;
  }
  // The end of the seqs that the overlay has lines for.
  [[nodiscard]] uint64_t end_of_lines(const Overlay& overlay) const {
    return overlay.first_seq + (uint64_t{overlay.lines} << shape_of(overlay).line_bits);
  }
  [[nodiscard]] OverlayRef find(uint64_t serial) const {
    const auto found = std::ranges::lower_bound(by_serial, serial, {}, &Overlay::serial);
    return found != by_serial.end() && (*found)->serial == serial ? *found : nullptr;
  }
};

// The dropped steps. DropRecord explains the three sets, which may also contain evicted steps.
struct Drops {
  struct Record {
    uint64_t serial;
    uint64_t first_seq;
    uint64_t bytes;
  };

  StepSet steps;
  StepSet starts;
  StepSet open_ends;
  std::vector<Record> records;  // by serial
};

// Everything needed to read a version's updates and drops, or to write more of them.
struct CommittedChanges {
  // The commit that the changes were loaded from.
  std::shared_ptr<const DataFile> data;
  uint64_t transaction = 0;
  SchemaRef schema;
  uint64_t begin_seq = 0;  // Version::begin_seq
  Changes held;            // Version::changes

  Journal journal{};
  std::shared_ptr<const Overlays> overlays = std::make_shared<Overlays>();
  std::shared_ptr<const Drops> drops = std::make_shared<Drops>();

  [[nodiscard]] bool may_have_cells(const ColumnSpec& column) const {
    return journal.columns.may_have(column.index) || overlays->columns.may_have(column.index);
  }
  [[nodiscard]] uint64_t memory_bytes() const;
};

// Returns the oldest step from `begin` up to `end` that is neither dropped nor evicted by `capacity`, or
// `end` if there is none.
uint64_t first_kept(const StepSet& dropped, uint64_t begin, uint64_t end, std::optional<uint64_t> capacity);

}  // namespace replaydb
