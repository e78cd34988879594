#pragma once

#include <map>

#include "lmdb/edit.h"
#include "updates/update_reader.h"

// The parts of a commit that write updates and drops. Only the thread that owns the Edit may call them, under
// the commit lock. Each `committed` argument must be of the version that the Edit starts from.
namespace replaydb {

// Writes one commit's updates: a record of the journal, and packs for the blobs. A pack that has a replaced
// blob is written anew, so that no pack keeps an old value.
class UpdateWriter {
 public:
  // The Edit must have appended and evicted its steps already.
  UpdateWriter(Edit& edit, UpdateReader& committed) : edit_(edit), committed_(committed) {}

  // For a column without frames.
  void add_cell(const ColumnSpec& column, uint64_t seq, ByteSpan value);
  // `blob` must last until finish().
  void add_blob(const ColumnSpec& column, uint64_t seq, uint32_t stream, ByteSpan blob);
  // Releases a pack, and carries over those of its blobs whose steps are live and have no new blob.
  void repack(uint64_t pack);
  void finish();

 private:
  struct Blob {
    PackRow row;
    ByteSpan bytes{};
    uint64_t file_offset = 0;  // nonzero for a blob from an old pack, which keeps its checksum
  };

  void write_packs(const ColumnSpec& column, std::map<uint64_t, Blob>& blobs);

  Edit& edit_;
  UpdateReader& committed_;
  std::map<size_t, JournalRecord::Column> cells_;     // by column
  std::map<size_t, std::map<uint64_t, Blob>> blobs_;  // by column and seq
};

// A full journal must be folded before an UpdateWriter adds to it.
inline bool is_journal_full(const Changes& changes) { return changes[Kind::journal].bytes >= kJournalBytes; }
// Merges the journal's cells into a few overlays per call. The call that writes the last overlay releases the
// journal.
void fold_journal(Edit& edit, const CommittedChanges& committed);

// Rewrites the first few packs of `serials` without the blobs of evicted and dropped steps, and returns how
// many. Returns zero if it had to fold the journal instead.
size_t rewrite_packs(Edit& edit, UpdateReader& committed, std::span<const uint64_t> serials);

// Stores the chunks of `drops` that differ from the committed ones. It may spill the Edit.
void write_drops(Edit& edit, const CommittedChanges& committed, const Drops& drops);

// Releases the updates and drops of the steps that the Edit has evicted. Each Edit that evicts calls it.
void release_evicted(Edit& edit, UpdateReader& committed);

}  // namespace replaydb
