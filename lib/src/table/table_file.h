#pragma once

#include "table/table_block.h"

namespace replaydb {

// The part of the shared index that stores the closed table blocks, and a list of them, for all processes.
// docs/format.md describes the bytes. All of it is derived from LMDB, written without a sync, and checked
// when read. A TableFile has no state but the open file, so any thread may read. Writing a block or a list
// needs Locks::try_lock_table().
class TableFile {
 public:
  struct Extent {
    uint64_t offset = 0;
    uint64_t bytes = 0;
    void fields(auto& io) { io(offset, bytes); }
    bool operator==(const Extent&) const = default;
  };
  struct Listed {
    SegmentSummary summary;
    Extent extent;
    void fields(auto& io) { io(summary, extent); }
  };
  // Locates the current list of blocks. The header changes whenever the list does.
  struct Header {
    Extent list;
    uint64_t list_hash = 0;
    void fields(auto& io) { io(list, list_hash); }
    bool operator==(const Header&) const = default;
  };

  explicit TableFile(const Path& directory);

  [[nodiscard]] bool writable() const { return writable_; }
  // Whether the store now has an index file other than the one that this object opened.
  [[nodiscard]] bool is_outdated() const;

  // These return an empty result if the bytes are missing, garbled or another block's.
  [[nodiscard]] Header read_header() const;
  [[nodiscard]] std::vector<Listed> read_list(const Header& header) const;  // sorted by first serial
  [[nodiscard]] std::vector<std::shared_ptr<Segment>> read_block(const SegmentSummary& block,
                                                                 uint64_t offset) const;
  // Reads the only segment that may have `key`, in two small reads.
  [[nodiscard]] SegmentRef read_segment(const SegmentSummary& block, uint64_t offset, Lookup by,
                                        uint64_t key) const;

  static Bytes encode_block(const SegmentSummary& block, const SegmentList& list);
  void write(uint64_t offset, ByteSpan bytes) const { file_.write(offset, bytes); }
  // Points the header at a list that has been written, and truncates the file at `end`.
  void switch_to(Extent list, ByteSpan its_bytes, uint64_t end) const;
  // Call this when replacing the data file, since the listed blocks have the segments' offsets in the old
  // file.
  void forget_list() const noexcept;

 private:
  [[nodiscard]] Bytes read(Extent extent) const;

  File file_;
  bool writable_;
};

}  // namespace replaydb
