#pragma once

#include "lmdb/lmdb_reader.h"

namespace replaydb {

// The newest state of a store whose tree or records are damaged, put together from what is left in its file.
struct Salvage {
  ValueTable values;                          // includes a root and checkpoints that hold just these values
  std::vector<std::string> remarks;           // tell the user what was lost or inferred
  std::vector<uint64_t> altered_checkpoints;  // serials of the checkpoints that lost updates or drops
  std::vector<uint64_t> lost_checkpoints;     // serials
};

// Reads the whole file, and changes nothing. Steps are not checked, and some may be missing. Throws
// CorruptError if no root or no schema is left. Any thread may call it, while no writer is changing the file.
Salvage salvage(const File& data);

}  // namespace replaydb
