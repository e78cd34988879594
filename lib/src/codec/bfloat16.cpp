#include "codec/bfloat16.h"

namespace replaydb {

std::optional<size_t> narrow_to_bfloat16(ByteSpan raw, std::span<std::byte> out) {
  constexpr size_t kValuesPerCheck = 256;  // so that the inner loop is vectorised
  const size_t count = raw.size() / 4;
  if (raw.size() % 4 != 0 || out.size() < 2 * count) return {};
  for (size_t first = 0; first < count; first += kValuesPerCheck) {
    uint32_t bits = 0;
    for (size_t i = first; i < std::min(first + kValuesPerCheck, count); ++i) {
      const auto value = load<uint32_t>(&raw[4 * i]);
      bits |= value;
      save(&out[2 * i], static_cast<uint16_t>(value >> 16));
    }
    if ((bits & 0xFFFF) != 0) return {};
  }
  return 2 * count;
}

bool widen_bfloat16(ByteSpan code, std::span<std::byte> out) {
  if (out.size() % 4 != 0 || 2 * code.size() != out.size()) return false;
  for (size_t i = 0; i < out.size() / 4; ++i) save(&out[4 * i], uint32_t{load<uint16_t>(&code[2 * i])} << 16);
  return true;
}

}  // namespace replaydb
