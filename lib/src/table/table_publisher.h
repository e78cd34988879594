#pragma once

#include "shared/locks.h"
#include "table/segment_table.h"

namespace replaydb {

// Finds a table's closed blocks in the shared index, and writes the blocks that are missing or garbled there.
// Any handle that can write the index does so, unless another handle has the table's lock. Nothing depends on
// success, so errors are swallowed. One thread at a time.
class TablePublisher {
 public:
  // Whether the blocks that the index lists may have misled the handle.
  enum class Listing { trusted, suspect };

  TablePublisher(const Path& directory, const Locks& locks, uint64_t most_mapped_bytes)
      : file_(std::make_shared<const TableFile>(directory, most_mapped_bytes)), locks_(locks) {}

  [[nodiscard]] const std::shared_ptr<const TableFile>& file() const { return file_; }
  // Whether a new TablePublisher would do better, since the index was made anew.
  [[nodiscard]] bool needs_new_file(const SegmentTable& table) const;
  void publish(const SegmentTable& table, const Version& version, Listing listing = Listing::trusted);

 private:
  // Whether the index's list, or the set of blocks with no place in the index, has changed since the last
  // call.
  bool is_new_search(const TableFile::Header& header, const SegmentTable& table);
  void write_blocks(const SegmentTable& table, const Version& version, const TableFile::Header& header,
                    std::vector<TableFile::Listed> listed) const;

  std::shared_ptr<const TableFile> file_;
  const Locks& locks_;
  std::pair<TableFile::Header, uint64_t> searched_;
  double write_after_ = 0;
};

}  // namespace replaydb
