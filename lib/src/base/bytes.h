#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/fail.h"
#include "base/kernels.h"

// Stateless helpers for unaligned loads, stores and copies. Any thread may call them.
namespace replaydb {

static_assert(std::endian::native == std::endian::little && sizeof(size_t) == 8);

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof value);
  return value;
}

template <class T>
void save(std::byte* to, const T& value) {
  std::memcpy(to, static_cast<const void*>(&value), sizeof value);
}

template <class T>
ByteSpan bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// Works like memcpy, but an empty source may be null.
inline void copy_bytes(std::byte* to, ByteSpan from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

// Fields are mostly a few bytes long, where a call to memcpy costs more than the copy.
inline void copy_field(std::byte* to, const std::byte* from, size_t size) {
  if (size >= 16 && size <= 256) {
    for (size_t at = 0; at + 16 < size; at += 16) std::memcpy(to + at, from + at, 16);
    std::memcpy(to + size - 16, from + size - 16, 16);
  } else if (size == 4) {
    std::memcpy(to, from, 4);
  } else if (size == 8) {
    std::memcpy(to, from, 8);
  } else if (size == 1) {
    *to = *from;
  } else {
    std::memcpy(to, from, size);
  }
}

inline size_t total_size(std::span<const ByteSpan> pieces) {
  size_t size = 0;
  for (const ByteSpan piece : pieces) size += piece.size();
  return size;
}

inline void join_bytes(std::byte* to, std::span<const ByteSpan> pieces) {
  for (const ByteSpan piece : pieces) {
    copy_bytes(to, piece);
    to += piece.size();
  }
}

// Starts loading the first `most` bytes, after which the CPU reads ahead by itself.
[[gnu::always_inline]] inline void prefetch(ByteSpan bytes, size_t most = 512) {
  const size_t size = std::min(bytes.size(), most);
  for (size_t at = 0; at + 1 < size; at += 64) __builtin_prefetch(bytes.data() + at);
  __builtin_prefetch(bytes.data() + size - 1);
}

constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kPageBytes = 4096;

}  // namespace replaydb
