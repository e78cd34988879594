#pragma once

#include <ranges>
#include <tuple>
#include <utility>

#include "base/bytes.h"

// Turns records into checksummed bytes and back. A reader or writer belongs to one thread.
namespace replaydb {

// A record lists its members once, in `void fields(auto& io) { io(a, b, c); }`. Numbers are stored
// as they are in memory, sequences after a u32 count, and optionals after a flag byte.
template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

// A group of members that was added to the format later. It is stored under a tag after all other members,
// and is left out if all its members are empty or zero. A reader skips the tags that it does not know.
template <class... Members>
struct Extension {
  uint16_t tag;
  std::tuple<Members...> members;
};

template <class... Members>
Extension<Members...> extension(uint16_t tag, Members&&... members) {
  return {tag, {std::forward<Members>(members)...}};
}

// Lets an extension store one more member for each item of a list that comes earlier in the record.
auto member_of_each(auto& list, auto member) { return std::views::transform(list, member); }

template <class T>
concept PlainArray = std::ranges::contiguous_range<T> && Plain<std::ranges::range_value_t<T>>;

class RecordWriter {
 public:
  void operator()(const auto&... values) { (put(values), ...); }
  void reserve(size_t bytes) { bytes_.reserve(bytes + sizeof(uint64_t)); }

  void extensions(const auto&... all) { (put_extension(all), ...); }
  // Writes `byte` only if `present` is true.
  void marker(uint8_t byte, bool present) {
    if (present) put(byte);
  }

  // Returns the record's bytes, followed by their checksum.
  Bytes seal() && {
    put(hash64(bytes_));
    return std::move(bytes_);
  }

 private:
  template <class T>
  static bool is_blank(const T& value) {
    if constexpr (std::ranges::range<T>) {
      return std::ranges::all_of(value, [](const auto& item) { return is_blank(item); });
    } else {
      return value == T{};
    }
  }

  void put_extension(const auto& extension) {
    if (std::apply([](const auto&... members) { return (is_blank(members) && ...); }, extension.members))
      return;
    RecordWriter body;
    std::apply(body, extension.members);
    (*this)(extension.tag, body.bytes_);
  }

  template <class T>
  void put(const T& value) {
    if constexpr (Plain<T>) {
      bytes_.resize(bytes_.size() + sizeof value);
      save(bytes_.data() + bytes_.size() - sizeof value, value);
    } else if constexpr (requires { value.has_value(); }) {
      put(value.has_value());
      if (value) put(*value);
    } else if constexpr (requires { value.begin(); }) {
      require(value.size() <= UINT32_MAX,
              "one array of a message may take 4 GiB; ask for fewer steps at a time");
      put(static_cast<uint32_t>(value.size()));
      if constexpr (PlainArray<T>) {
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

  void operator()(auto&&... values) { (get(values), ...); }

  void extensions(auto&&... known) {
    while (!at_end()) {
      uint16_t tag = 0;
      uint32_t size = 0;
      (*this)(tag, size);
      check(size <= rest_.size());
      const ByteSpan later = std::exchange(rest_, rest_.first(size)).subspan(size);
      ((known.tag == tag ? std::apply(*this, known.members) : void()), ...);
      rest_ = later;
    }
  }

  void marker(uint8_t byte, bool& present) {
    present = !at_end() && load<uint8_t>(rest_.data()) == byte;
    rest_ = rest_.subspan(present ? 1 : 0);
  }

  [[nodiscard]] bool at_end() const { return rest_.empty(); }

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
    } else if constexpr (std::is_same_v<T, ByteSpan>) {  // the span borrows from the record's bytes
      uint32_t size = 0;
      get(size);
      check(size <= rest_.size());
      value = std::exchange(rest_, rest_.subspan(size)).first(size);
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
      if constexpr (PlainArray<T>) {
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
  reader.check(reader.at_end());
  if constexpr (requires { record.is_valid(); }) reader.check(record.is_valid());
  return record;
}

}  // namespace replaydb
