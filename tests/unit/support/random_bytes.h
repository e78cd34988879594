#pragma once

#include "base/bytes.h"
#include "base/random.h"

// These functions make seeded inputs for the codecs.
namespace replaydb::test {

inline Bytes random_bytes(Random& random, size_t size) {
  Bytes bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random.next());
  return bytes;
}

inline Bytes with_changes(Random& random, Bytes bytes, size_t runs) {
  for (; runs > 0; --runs) {
    const size_t start = random.below(8) == 0 ? bytes.size() - 1 : random.below(bytes.size());
    const size_t end = std::min<size_t>(bytes.size(), start + 1 + random.below(40));
    for (size_t at = start; at < end;) {
      bytes[at] ^= static_cast<std::byte>(1U << random.below(8));
      at += random.below(2) == 0 ? 1 : 1 + random.below(5);
    }
  }
  return bytes;
}

// Returns a picture whose brightness rises along both axes and wraps around, with `noise_bits` of noise.
inline Bytes noisy_slope(Random& random, size_t size, size_t row_bytes, unsigned noise_bits) {
  Bytes bytes(size);
  for (size_t at = 0; at < size; ++at)
    bytes[at] = static_cast<std::byte>(at % row_bytes + at / row_bytes + random.below(1U << noise_bits));
  return bytes;
}

// Returns a picture with stretches of every kind that a codec treats in its own way, including extreme
// values.
inline Bytes any_picture(Random& random, size_t size, size_t row_bytes) {
  constexpr uint8_t kExtremes[] = {0, 255, 127, 128};
  Bytes bytes = noisy_slope(random, size, row_bytes, random.below(9));
  for (size_t at = 0; at < size;) {
    const uint64_t kind = random.below(6);
    const uint64_t level = random.next();
    for (const size_t end = std::min(size, at + 1 + random.below(4 * row_bytes)); at < end; ++at) {
      if (kind == 0) bytes[at] = static_cast<std::byte>(level);
      if (kind == 1) bytes[at] = std::byte{kExtremes[random.below(4)]};
      if (kind == 2) bytes[at] = static_cast<std::byte>(level * (at / row_bytes) + at % row_bytes * 37);
    }
  }
  return bytes;
}

}  // namespace replaydb::test
