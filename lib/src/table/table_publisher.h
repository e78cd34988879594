#pragma once

#include "shared/locks.h"
#include "table/segment_table.h"

namespace replaydb {

// Finds a table's closed blocks in the shared index, and puts those there that are missing or garbled. Any
// handle that can write the file does so, unless another is at it. Nothing depends on its success, so it
// raises no error of the store. One thread at a time.
class TablePublisher {
 public:
  // Whether the blocks that the index lists may have misled the handle.
  enum class Listing { trusted, suspect };

  TablePublisher(const Path& directory, const Locks& locks)
      : file_(std::make_shared<const TableFile>(directory)), locks_(locks) {}

  [[nodiscard]] const std::shared_ptr<const TableFile>& file() const { return file_; }
  // Whether a new TablePublisher would do better, since the index was made anew.
  [[nodiscard]] bool needs_new_file(const SegmentTable& table) const;
  void share(const SegmentTable& table, const Version& version, Listing listing = Listing::trusted);

 private:
  // Whether the list or the blocks that lack a place have changed since the last call.
  bool is_new_search(const TableFile::Header& header, const SegmentTable& table);
  void publish(const SegmentTable& table, const Version& version, const TableFile::Header& header,
               std::vector<TableFile::Listed> listed) const;

  std::shared_ptr<const TableFile> file_;
  const Locks& locks_;
  std::pair<TableFile::Header, uint64_t> searched_;
  double write_after_ = 0;
};

}  // namespace replaydb
