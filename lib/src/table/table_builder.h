#pragma once

#include <map>

#include "table/segment_table.h"

namespace replaydb {

// Assembles the table blocks of a version. It reuses known blocks, and reads only the rest from LMDB. A block
// begins at a segment whose serial has a certain hash, so all handles cut all versions at the same places
// without asking each other. One thread at a time.
class TableBuilder {
 public:
  // `earlier` is a table of the same data file that outlives the builder, or null.
  TableBuilder(const SegmentTable* earlier, std::shared_ptr<TableBudget> table_budget);

  // Takes the blocks of the shared index that fit the version, unless they describe another data file.
  void adopt(std::vector<TableFile::Listed> listed, const DataFile& data, const Version& version);

  // The result is valid only if `reader` is not outdated afterwards. A busy writer outdates a reader within
  // milliseconds, so the next attempt, for any version, resumes from what this attempt has read.
  std::vector<BlockRef> build(const LmdbReader& reader, const Version& version, size_t row_bytes);

 private:
  class Attempt;

  [[nodiscard]] SegmentRef known(uint64_t serial) const;

  const SegmentTable* earlier_;
  std::shared_ptr<TableBudget> table_budget_;
  std::map<uint64_t, BlockRef> closed_;  // the new closed blocks, by their first serials
  std::map<uint64_t, SegmentRef> read_;  // the segments that were read and are in no closed block yet
};

}  // namespace replaydb
