#pragma once

#include "codec/picture.h"

// The codec for float32 values that were once bfloat16, as a model's latents often are. Their two low bytes
// are zero, and leaving those bytes out saves more than lz4 does, at ten times the speed. Any thread may call
// these functions.
namespace replaydb {

// Returns the size of the code. Returns nothing if `raw` holds other values, or if `out` is too small.
std::optional<size_t> narrow_to_bfloat16(ByteSpan raw, std::span<std::byte> out);
// Returns false if the code is not half the size of `out`.
bool widen_bfloat16(ByteSpan code, std::span<std::byte> out);

}  // namespace replaydb
