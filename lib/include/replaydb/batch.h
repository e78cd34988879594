#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "replaydb/field.h"

namespace replaydb {

// A C-contiguous array aligned to 64 bytes. Copies share the bytes, which outlive the store.
struct Array {
  DType dtype = DType::uint8;
  Shape shape;
  std::shared_ptr<std::byte> data;

  explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] size_t size() const;  // elements
  [[nodiscard]] size_t bytes() const { return size() * dtype_size(dtype); }
  [[nodiscard]] double number(size_t index) const;  // of any dtype; the real part of a complex number

  template <class T>
  [[nodiscard]] std::span<T> as() const {
    if (dtype != dtype_of<T>())
      throw std::invalid_argument("the array holds " + std::string(dtype_name(dtype)));
    return {reinterpret_cast<T*>(data.get()), size()};
  }
};

struct Column {
  std::string name;
  Array values;
  Array lengths{};                 // int64, for a variable-length field or a text
  Array present{};                 // bool, for an optional field
  std::optional<Losses> losses{};  // for a field with grayscale, resize or jpeg
  // int64, where each text begins in `values`. Only texts that padding would more than double have it.
  Array starts{};

  // Of a text field. `index` counts over all leading axes.
  [[nodiscard]] std::string_view text(size_t index) const;
};

// Leading axes are [n], or [n, length] for sequences. An array that does not apply is empty.
struct Batch {
  std::vector<Column> columns;
  Array ids;       // int64; -1 in padding
  Array weights;   // float32 [n]
  Array mask;      // bool; sequences only
  Array is_first;  // bool, episode starts; all but sample()
  Array source;    // int64 [n], the index of the source; mixes only
  Array streams;   // int64, each step's stream, and -1 in padding; all but sample() and sample_sequences()
  // float32; sample() only. One column per reward field, under its name. Without a reward, one named "".
  std::vector<Column> discount;
  // bool [n, offsets], under each name that has offsets: whether the episode's nearest step stands in.
  std::vector<Column> padded;

  const Array& operator[](std::string_view name) const;
};

// The `streams` with which extend() keeps the steps of a batch apart as their store did. Each writer has its
// own stream 0, so the ids count too. With `first`, a single stream gets that number, and several have it
// added to theirs.
std::vector<int64_t> streams_apart(std::span<const int64_t> ids, std::span<const int64_t> streams,
                                   std::optional<int64_t> first = {});

}  // namespace replaydb
