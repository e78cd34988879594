#pragma once

#include <optional>

#include "base/bytes.h"

// The patch codec lists the runs of bytes in which a tile differs from its key tile. Where only a few sprites
// move, a patch is smaller than lz4 of the XOR, and decoding is little more than a copy of the key tile. Any
// thread may call these functions.
namespace replaydb {

// Returns the patch's size, if it fits `out`. `frame` and `key` have the same size, at most kTileBytes.
std::optional<size_t> make_patch(ByteSpan frame, ByteSpan key, std::span<std::byte> out);

// Returns false if the patch is malformed or reaches past the end of `frame`.
[[nodiscard]] bool apply_patch(ByteSpan patch, ByteSpan key, std::span<std::byte> frame);

}  // namespace replaydb
