#pragma once

#include <map>

#include "base/file.h"
#include "format/records.h"
#include "lmdb/lmdb_layout.h"

namespace replaydb {

// Writes a whole new LMDB file with pwrite alone, for file systems that do not support the mmap that LMDB
// needs. It keeps the small values in memory until finish(). Only one thread at a time may call it.
class PlainWriter {
 public:
  static constexpr uint64_t kLastTransaction = lmdb::kMetaPages - 1;

  explicit PlainWriter(const Path& file);

  // Keys may come in any order, but each only once.
  void put(RecordKey key, ByteSpan value);
  // Writes the tree, and syncs.
  void finish();

 private:
  using Nodes = std::map<RecordKey, Bytes>;

  // Returns the nodes of the level above.
  Nodes write_level(const Nodes& nodes, uint16_t page_flags);

  File file_;
  uint64_t next_page_ = lmdb::kMetaPages;
  lmdb::Tree tree_{};
  Nodes leaf_nodes_;
};

}  // namespace replaydb
