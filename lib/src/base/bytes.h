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

namespace replaydb {

static_assert(std::endian::native == std::endian::little && sizeof(size_t) == 8);

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void save(std::byte* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
ByteSpan bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// memcpy, but an empty source may be null.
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

// Starts loading the first 512 bytes, after which the CPU reads ahead by itself.
[[gnu::always_inline]] inline void prefetch(ByteSpan bytes) {
  const size_t size = std::min<size_t>(bytes.size(), 512);
  for (size_t at = 0; at + 1 < size; at += 64) __builtin_prefetch(bytes.data() + at);
  __builtin_prefetch(bytes.data() + size - 1);
}

constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kPageBytes = 4096;

// A metadata record lists its members once, in `void fields(auto& io) { io(a, b, c); }`. Numbers are stored
// as they are in memory, sequences after a u32 count, and optionals after a flag byte.
template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

class RecordWriter {
 public:
  void operator()(const auto&... values) { (put(values), ...); }
  void reserve(size_t bytes) { bytes_.reserve(bytes + sizeof(uint64_t)); }

  // The record, followed by its checksum.
  Bytes seal() && {
    put(hash64(bytes_));
    return std::move(bytes_);
  }

 private:
  template <class T>
  void put(const T& value) {
    if constexpr (Plain<T>) {
      bytes_.resize(bytes_.size() + sizeof value);
      save(bytes_.data() + bytes_.size() - sizeof value, value);
    } else if constexpr (requires { value.has_value(); }) {
      put(value.has_value());
      if (value) put(*value);
    } else if constexpr (requires { value.begin(); }) {
      put(static_cast<uint32_t>(value.size()));
      if constexpr (Plain<typename T::value_type>) {
        const ByteSpan items = std::as_bytes(std::span(value));
        bytes_.insert(bytes_.end(), items.begin(), items.end());
      } else {
        for (const auto& item : value) put(item);
      }
    } else {
      const_cast<T&>(value).fields(*this);
    }
  }

  Bytes bytes_;
};

class RecordReader {
 public:
  RecordReader(ByteSpan sealed, const char* what) : what_(what) {
    check(sealed.size() >= 8);
    rest_ = sealed.first(sealed.size() - 8);
    check(hash64(rest_) == load<uint64_t>(sealed.data() + rest_.size()));
  }

  void operator()(auto&... values) { (get(values), ...); }

  void check(bool sound) const {
    if (!sound) fail<CorruptError>("{} is damaged", what_);
  }

 private:
  template <class T>
  void get(T& value) {
    if constexpr (Plain<T>) {
      check(rest_.size() >= sizeof value);
      if constexpr (std::is_same_v<T, bool>) check(load<uint8_t>(rest_.data()) <= 1);
      value = load<T>(rest_.data());
      rest_ = rest_.subspan(sizeof value);
    } else if constexpr (requires { value.has_value(); }) {
      bool there = false;
      get(there);
      if (there) get(value.emplace());
    } else if constexpr (requires { value.begin(); }) {
      uint32_t count = 0;
      get(count);
      check(count <= rest_.size());
      if constexpr (requires { value.resize(count); }) value.resize(count);
      check(count == value.size());
      if constexpr (Plain<typename T::value_type>) {
        const auto items = std::as_writable_bytes(std::span(value));
        check(items.size() <= rest_.size());
        copy_bytes(items.data(), rest_.first(items.size()));
        rest_ = rest_.subspan(items.size());
      } else {
        for (auto& item : value) get(item);
      }
    } else {
      value.fields(*this);
    }
  }

  ByteSpan rest_;
  const char* what_;
};

Bytes encode_record(const auto& record) {
  RecordWriter writer;
  writer(record);
  return std::move(writer).seal();
}

template <class T>
T decode_record(ByteSpan sealed, const char* what) {
  RecordReader reader(sealed, what);
  T record{};
  reader(record);
  if constexpr (requires { record.sound(); }) reader.check(record.sound());
  return record;
}

}  // namespace replaydb
