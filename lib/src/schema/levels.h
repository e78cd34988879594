#pragma once

#include "base/bytes.h"

// Finds the 8-bit values that floats stand for. `item` is the size of a float. Any thread may call it.
namespace replaydb {

// Fills `bytes` and returns how they give the floats back bit for bit, or Levels::none if no bytes do.
Levels narrow_to_levels(ByteSpan floats, size_t item, Bytes& bytes);

}  // namespace replaydb
