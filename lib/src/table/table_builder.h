#pragma once

#include <map>

#include "table/segment_table.h"

namespace replaydb {

// Puts the blocks of a version together from those that are known already, and reads only the rest from LMDB.
// A block begins at a segment whose serial has a certain hash, so all handles cut all versions at the same
// places without asking each other. One thread at a time.
class TableBuilder {
 public:
  // `earlier` is a table of the same data file that outlives the builder, or null.
  TableBuilder(const SegmentTable* earlier, std::shared_ptr<TableBudget> table_budget);

  // Takes the blocks of the shared index that fit the version, unless they describe another data file.
  void adopt(std::vector<TableFile::Listed> listed, const DataFile& data, const Version& version);

  // The result counts only if `reader` is not outdated afterwards. A busy writer sees to that within
  // milliseconds, so the next attempt, for any version, goes on from what this one has read.
  std::vector<BlockRef> build(const LmdbReader& reader, const Version& version, size_t row_bytes);

 private:
  class Attempt;

  [[nodiscard]] SegmentRef known(uint64_t serial) const;

  const SegmentTable* earlier_;
  std::shared_ptr<TableBudget> table_budget_;
  std::map<uint64_t, BlockRef> closed_;  // new ones, by their first serials
  std::map<uint64_t, SegmentRef> read_;  // those that no closed block has yet
};

}  // namespace replaydb
