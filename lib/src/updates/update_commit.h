#pragma once

#include "gather/rows.h"
#include "lmdb/edit.h"

// What commits do with updates, in the thread that has the Edit. `rows` use the snapshot that it starts from.
namespace replaydb {

struct StoredPack {
  SegmentEntry entry;
  uint64_t file_offset = 0;
  std::vector<PackRow> rows{};  // the sound ones
};
std::optional<StoredPack> read_pack(const Snapshot& snapshot,
                                    uint64_t serial);  // nothing if the snapshot lacks it
// Nothing if the column has no frames, if the step has no committed update of it, or if its cell is damaged.
std::optional<BlobCell> committed_blob(Rows& rows, const ColumnSpec& column, uint64_t seq);

// Puts the write buffers' cells in the journal, once the Edit has the write buffers' steps and has evicted.
void write_updates(Edit& edit, Rows& rows, std::span<const BufferExtent> write_buffers);

inline bool is_journal_full(const Version& version) {
  return version.changes[Kind::journal].bytes >= kJournalBytes;
}
// Brings some overlays up to date with the journal. With the last of them, the journal goes.
void fold_journal(Edit& edit, const Snapshot& snapshot);

// Writes the first few of those packs anew, without the blobs of evicted and dropped steps, and returns how
// many. It returns zero if it had to fold the journal instead.
size_t rewrite_packs(Edit& edit, Rows& rows, std::span<const uint64_t> serials);

// Lets go of the updates and drops of the steps that the Edit has evicted. Each Edit that evicts calls it.
void release_evicted(Edit& edit, Rows& rows);

}  // namespace replaydb
