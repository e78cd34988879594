#pragma once

#include "shared/index_file.h"
#include "table/table_block.h"

namespace replaydb {

// The part of the shared index that stores the closed table blocks, and a list of them, for all processes.
// docs/format.md describes the bytes. All of it is derived from LMDB, written without a sync, and checked
// when read. Any thread may read. Writing a block or a list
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
    static constexpr uint32_t kMagic = 0x49424452;  // "RDBI"
    static constexpr uint32_t kLayout = 1;          // raise this with any change to the list or the blocks

    Extent list;
    uint64_t list_hash = 0;
    uint32_t magic = kMagic;
    uint32_t layout = kLayout;
    void fields(auto& io) { io(magic, layout, list, list_hash); }
    [[nodiscard]] bool is_valid() const { return magic == kMagic && layout == kLayout; }
    bool operator==(const Header&) const = default;
  };

  // A block begins with a run of these for each kind of Lookup, sorted by key. They are searched in place,
  // unchecked, since the segment that they lead to has a checksum and shows whether it has the key.
  struct KeyRecord {
    uint64_t key;
    uint32_t offset;  // of the segment's record, in the block
    uint32_t bytes;
  };

  explicit TableFile(const Path& directory, uint64_t most_mapped_bytes = 0)
      : index_(directory, most_mapped_bytes) {}

  [[nodiscard]] bool writable() const { return index_.writable(); }
  [[nodiscard]] uint64_t mapped_bytes() const { return index_.mapped_bytes(); }
  // Whether the store now has an index file other than the one that this object opened.
  [[nodiscard]] bool is_outdated() const;

  // These return an empty result if the bytes are missing, garbled or another block's.
  [[nodiscard]] Header read_header() const;
  [[nodiscard]] std::vector<Listed> read_list(const Header& header) const;  // sorted by first serial
  [[nodiscard]] std::vector<std::shared_ptr<Segment>> read_block(const SegmentSummary& block,
                                                                 uint64_t offset) const;
  // Reads the segment that has `key`. Only read_block() can tell for sure that there is none.
  [[nodiscard]] SegmentRef read_segment(const SegmentSummary& block, uint64_t offset, Lookup by,
                                        uint64_t key) const;

  static Bytes encode_block(const SegmentSummary& block, const SegmentList& list);
  void write(uint64_t offset, ByteSpan bytes) const { index_.file().write(offset, bytes); }
  // Points the header at a list that has been written, and frees the file's space from `end` on.
  // The file is not truncated, since other processes have it mapped.
  void switch_to(Extent list, ByteSpan its_bytes, uint64_t end) const;
  // Call this when replacing the data file, since the listed blocks have the segments' offsets in the old
  // file.
  void forget_list() const noexcept;

 private:
  [[nodiscard]] Bytes read(Extent extent) const;

  const IndexFile index_;
};

}  // namespace replaydb
