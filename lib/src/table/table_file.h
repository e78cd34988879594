#pragma once

#include "table/table_block.h"

namespace replaydb {

// The closed blocks of the table of segments in the shared index, where every process finds them.
// docs/format.md has the bytes. All of it is derived from LMDB, written without a sync, and checked when
// read. It holds no state but the file, so any thread may read; writing needs the table's lock.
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
  // It changes with the list.
  struct Header {
    Extent list;
    uint64_t list_hash = 0;
    void fields(auto& io) { io(list, list_hash); }
    bool operator==(const Header&) const = default;
  };

  explicit TableFile(const Path& directory);

  [[nodiscard]] bool writable() const { return writable_; }
  [[nodiscard]] bool is_outdated() const;  // the store has an index now, and this is not it

  // These give nothing if the bytes are missing, garbled or another block's.
  [[nodiscard]] Header read_header() const;
  [[nodiscard]] std::vector<Listed> read_list(const Header& header) const;  // by their first serials
  [[nodiscard]] std::vector<std::shared_ptr<Segment>> read_block(const SegmentSummary& block,
                                                                 uint64_t offset) const;
  // The only segment that may have `key`, in two small reads.
  [[nodiscard]] SegmentRef read_segment(const SegmentSummary& block, uint64_t offset, Lookup by,
                                        uint64_t key) const;

  static Bytes encode_block(const SegmentSummary& block, const SegmentList& list);
  void write(uint64_t offset, ByteSpan bytes) const { file_.write(offset, bytes); }
  // Makes a list that was written the current one, and drops the bytes from `end` on.
  void switch_to(Extent list, ByteSpan its_bytes, uint64_t end) const;
  // For whoever puts another data file in place: the list gives the segments' places in the old one.
  void forget_list() const noexcept;

 private:
  [[nodiscard]] Bytes read(Extent extent) const;

  File file_;
  bool writable_;
};

}  // namespace replaydb
