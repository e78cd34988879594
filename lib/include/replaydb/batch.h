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

// The results of draws and reads. These are plain values, which any number of threads may read.
namespace replaydb {

// A C-contiguous array aligned to 64 bytes. Copies share the bytes, which outlive the store.
struct Array {
  DType dtype = DType::uint8;
  Shape shape;
  std::shared_ptr<std::byte> data;

  explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] size_t size() const;  // the number of elements
  [[nodiscard]] size_t bytes() const { return size() * dtype_size(dtype); }
  // Returns an element of any dtype as a double. For a complex number, it returns the real part.
  [[nodiscard]] double number(size_t index) const;

  template <class T>
  [[nodiscard]] std::span<T> as() const {
    if (dtype != dtype_of<T>())
      throw std::invalid_argument("the array holds " + std::string(dtype_name(dtype)));
    return {reinterpret_cast<T*>(data.get()), size()};
  }
};

// One field's values for all the steps of a batch.
struct Column {
  std::string name;
  Array values;
  Array lengths{};                 // int64, for a variable-length field or a text
  Array present{};                 // bool, for an optional field
  std::optional<Losses> losses{};  // for a field with grayscale, resize, jpeg or video
  // int64, where each text begins in `values`. Only texts that padding would more than double have it.
  Array starts{};

  // Returns one value of a text field. `index` counts over all leading axes.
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
  // float32; sample() only. There is one column per reward field, under that field's name. A store without a
  // reward gives one column named "".
  std::vector<Column> discount;
  // bool [n, offsets], for each name that has offsets. True where an offset lies outside the episode, so that
  // the episode's nearest step stands in.
  std::vector<Column> padded;

  const Array& operator[](std::string_view name) const;
};

// Returns the `streams` to pass to extend() so that it keeps the steps of a batch apart as their store did.
// Each writer has its own stream 0, so the result depends on the ids too. With `first`, a batch of one stream
// gets the number `first`, and a batch of several streams has `first` added to each number.
std::vector<int64_t> streams_apart(std::span<const int64_t> ids, std::span<const int64_t> streams,
                                   std::optional<int64_t> first = {});

}  // namespace replaydb
