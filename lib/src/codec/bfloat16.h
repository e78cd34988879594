#pragma once

#include "codec/picture.h"

// Float32 values that were bfloat16, as a model's latents are, have two low bytes of zero. lz4 saves less
// than those, at a tenth of the speed of leaving them out. Any thread may call these.
namespace replaydb {

// The size of the code. None if `raw` is no such values, or `out` has no room for their halves.
std::optional<size_t> narrow_to_bfloat16(ByteSpan raw, std::span<std::byte> out);
// False if the code is not half the size of `out`.
bool widen_bfloat16(ByteSpan code, std::span<std::byte> out);

}  // namespace replaydb
