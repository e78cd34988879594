#pragma once

#include "base/bytes.h"

namespace replaydb {

// Where a TileReader finds bytes by their addresses: a store's heap, or a message. One thread at a time.
class TileSource {
 public:
  enum class Purpose { tile, key_tile };

  virtual ~TileSource() = default;
  // Returns unverified bytes from the start of a tile on. They are valid until the next call with the same
  // purpose. Throws CorruptError if they are missing.
  virtual ByteSpan fetch(uint64_t address, size_t size, Purpose purpose) = 0;
};

}  // namespace replaydb
