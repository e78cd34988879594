#pragma once

#include "table/table_file.h"

namespace replaydb {

// One open data file of a store. A rebuild renames a new file into its place, and older snapshots go on
// reading this file. Any thread may read it.
struct DataFile {
  Path directory;
  File file;
  const ValueTable* salvaged = nullptr;  // a repair's stand-in for LMDB's tree

  // Reads the file's newest commit, which may be ahead of any snapshot.
  auto read_lmdb(auto&& read) const { return replaydb::read_lmdb(file, read, salvaged); }
};

// The table that lists the segments of one committed version, in TableBlocks. It keeps each block's summary
// in RAM, and as many of the newest blocks as the TableBudget allows. The other blocks are read from the
// shared index when they are needed, or from LMDB if that fails. The table is otherwise immutable, so any
// thread may read it.
class SegmentTable {
 public:
  // `blocks` are in order, and are those of LMDB's `transaction`. `index` may be null.
  SegmentTable(std::vector<BlockRef> blocks, std::shared_ptr<const DataFile> data, uint64_t transaction,
               std::shared_ptr<const TableFile> index);

  [[nodiscard]] const std::vector<BlockRef>& blocks() const { return blocks_; }
  [[nodiscard]] const DataFile& data() const { return *data_; }
  [[nodiscard]] uint64_t disk_bytes() const { return disk_bytes_; }
  [[nodiscard]] uint64_t segments() const { return segments_; }
  [[nodiscard]] uint32_t longest_block() const { return longest_block_; }
  [[nodiscard]] uint64_t summary_bytes() const { return summary_bytes_; }
  [[nodiscard]] uint64_t mapped_bytes() const { return index_ ? index_->mapped_bytes() : 0; }
  [[nodiscard]] bool may_move() const { return may_move_; }
  // Whether the table has exactly the version's segments, with no step missing.
  [[nodiscard]] bool adds_up_to(const Version& version) const;

  // The only block that may have `key`, or null.
  [[nodiscard]] const TableBlock* find_block(Lookup by, uint64_t key) const {
    const auto index = keys_[by].find(key);
    return index ? blocks_[*index].get() : nullptr;
  }
  // Returns the segment of a committed step, or null if its block is not in RAM. This is the fast path for
  // each step that is drawn.
  [[nodiscard]] const Segment* resident_at(uint64_t seq) const {
    const SegmentList* list = blocks_[by_seq_.find(seq)]->resident();
    return list != nullptr ? &list->at_seq(seq) : nullptr;
  }
  // Whether open() would keep the block in RAM. Only such blocks' segments are cached, so every process
  // prefers the same ones.
  [[nodiscard]] bool would_keep(const TableBlock& block) const {
    return block.summary().first_serial >= first_kept_serial_ && block.has_room();
  }
  // The blocks from the only one that may have `serial` to the last.
  [[nodiscard]] std::span<const BlockRef> blocks_from(uint64_t serial) const;

  // These throw StaleSnapshot if later commits have deleted the block's segments.
  [[nodiscard]] std::shared_ptr<const SegmentList> open(const TableBlock& block) const;
  [[nodiscard]] SegmentRef by_serial(uint64_t serial) const;  // or null
  // One segment of a block that is not in RAM. If the result is null, open() must decide.
  [[nodiscard]] SegmentRef read_segment(const TableBlock& block, Lookup by, uint64_t key) const;

 private:
  [[nodiscard]] std::vector<std::shared_ptr<Segment>> read_from_lmdb(const SegmentSummary& block) const;

  std::vector<BlockRef> blocks_;
  KeyIndex keys_;
  SeqMap by_seq_;
  std::shared_ptr<const DataFile> data_;
  uint64_t transaction_;
  std::shared_ptr<const TableFile> index_;
  uint64_t disk_bytes_ = 0;
  uint64_t segments_ = 0;
  uint32_t longest_block_ = 0;
  uint64_t summary_bytes_ = 0;
  uint64_t first_kept_serial_ = 0;
  bool may_move_ = false;
};

}  // namespace replaydb
