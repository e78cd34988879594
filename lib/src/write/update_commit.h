#pragma once

#include "read/rows.h"
#include "write/edit.h"

// What commits do with updates, in the thread that has the Edit. `rows` use the view that it starts from.
namespace replaydb {

// Puts the drafts' cells in the journal, once the Edit has the drafts' steps and has evicted.
void write_updates(Edit& edit, Rows& rows, std::span<const DraftExtent> drafts);

inline bool is_journal_full(const Version& version) {
  return version.changes[Kind::journal].bytes >= kJournalBytes;
}
// Brings some sheets up to date with the journal. With the last of them, the journal goes.
void fold_journal(Edit& edit, const ReadView& view);

// Lets go of the updates and drops of the steps that the Edit has evicted. Each Edit that evicts calls it.
void release_evicted(Edit& edit, Rows& rows);

}  // namespace replaydb
