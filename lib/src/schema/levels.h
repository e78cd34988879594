#pragma once

#include "base/bytes.h"

// Detects floats that stand for 8-bit values, such as pixels divided by 255, so that one byte can be stored
// for each. Levels names the scale. Any thread may call this function.
namespace replaydb {

// Fills `bytes`, and returns the scale that gives the floats back bit for bit, or Levels::none if no scale
// does. `item` is the size of one float.
Levels narrow_to_levels(ByteSpan floats, size_t item, Bytes& bytes);

}  // namespace replaydb
