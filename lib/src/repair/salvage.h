#pragma once

#include "lmdb/lmdb_reader.h"

namespace replaydb {

// The newest state of a store whose tree or records are damaged, put together from what is left in its file.
struct Salvage {
  ValueTable values;                          // with a root and checkpoints that hold just these
  std::vector<std::string> remarks;           // on what was lost or inferred
  std::vector<uint64_t> altered_checkpoints;  // which have lost updates or drops
  std::vector<uint64_t> lost_checkpoints;     // serials
};

// It reads the whole file, and changes nothing. Steps are not checked, and some may be missing.
// Throws CorruptError if no root or no schema is left.
Salvage salvage(const File& data);

}  // namespace replaydb
