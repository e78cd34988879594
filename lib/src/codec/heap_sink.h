#pragma once

#include "base/bytes.h"

namespace replaydb {

// Takes the tiles that an encoder makes, and appends each at the next heap address. One thread at a time.
class HeapSink {
 public:
  virtual ~HeapSink() = default;
  [[nodiscard]] virtual uint64_t next_address() const = 0;
  virtual void append_tile(ByteSpan tile, size_t column) = 0;
};

}  // namespace replaydb
