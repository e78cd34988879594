#pragma once

#include <optional>

#include "base/bytes.h"

// A patch lists the runs of bytes in which a frame differs from its key. Where a few sprites move, it is
// smaller than lz4 of the XOR, and decoding is little more than a copy of the key.
namespace replaydb {

// Returns the patch's size, if it fits `out`. The frame and the key have one size, of at most kTileBytes.
std::optional<size_t> make_patch(ByteSpan frame, ByteSpan key, std::span<std::byte> out);

// Returns whether the patch fits the frame.
[[nodiscard]] bool apply_patch(ByteSpan patch, ByteSpan key, std::span<std::byte> frame);

}  // namespace replaydb
