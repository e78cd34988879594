#pragma once

#include <array>

#include "read/rows.h"

namespace replaydb {

// Decodes values straight into a batch, each distinct frame once. One per thread.
class FrameDecoder {
 public:
  // It reads the view that `rows` uses, through their Fetcher.
  explicit FrameDecoder(Rows& rows) : rows_(rows) {}

  // Call it when they use another.
  void forget_view() {
    source_.reset();
    buffer_.size = key_buffer_.size = 0;
  }

  // Earlier outputs may be gone or changed after this.
  void forget_outputs() { outputs_.fill({}); }

  // `refs` are the leaf's in the row of a step of `owner`. Unless `as_stored`, floats get their declared
  // width.
  void decode(const Leaf& leaf, const std::byte* refs, const SegmentRef& owner, bool as_stored,
              std::byte* out);

 private:
  struct Output {
    uint64_t address = UINT64_MAX;
    ByteSpan bytes;
  };
  // Decoded tiles that have no place in the batch: keys, and planes still to be joined or widened.
  class Shelf {
   public:
    struct Item {
      uint64_t address = UINT64_MAX;
      uint64_t used = 0;
      Bytes bytes;
    };
    // The item with that address, or else the one used longest ago.
    Item& find(uint64_t address, size_t items);

   private:
    std::vector<Item> items_;
    uint64_t clock_ = 0;
  };

  ByteSpan fetch(uint64_t address, size_t size, ReadBuffer& buffer);
  void decode_tile(uint64_t address, size_t size, std::span<std::byte> out, bool is_key = false);
  void decode_direct(uint64_t address, size_t size, std::span<std::byte> out);
  const std::byte* shelve(Shelf& shelf, size_t items, uint64_t address, size_t size, size_t raw_bytes);

  Rows& rows_;
  ReadBuffer buffer_;
  ReadBuffer key_buffer_;
  SegmentRef source_;  // of the bytes being read, to blame for a failure
  std::array<Output, 2 * kMaxPlanes> outputs_{};
  size_t next_output_ = 0;
  size_t recent_outputs_ = 0;
  Shelf keys_;
  Shelf planes_;
  Bytes joined_;
};

}  // namespace replaydb
