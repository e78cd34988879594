#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace replaydb {

// The numbers are part of the file format.
enum class DType : uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  float32,
  float64,
  complex64,
  complex128,
  text,  // UTF-8, an item for each byte. A field of it has the shape (), and its values have a variable axis.
};

std::string_view dtype_name(DType dtype);  // as NumPy spells it
DType parse_dtype(std::string_view name);
inline size_t dtype_size(DType dtype) {
  static constexpr std::array<uint8_t, 15> kSizes = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 8, 16, 1};
  return kSizes.at(static_cast<size_t>(dtype));
}

template <class T>
  requires std::is_arithmetic_v<T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    static_assert(sizeof(T) <= 8);
    return sizeof(T) == 4 ? DType::float32 : DType::float64;
  } else {
    constexpr int log2_size = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    return static_cast<DType>(static_cast<int>(std::is_signed_v<T> ? DType::int8 : DType::uint8) + log2_size);
  }
}

// Role::data takes the conventional meaning away from a name such as "terminal" or "discount". A next_X stays
// the successor of X.
enum class Role : uint8_t { none, reward, end, data };

std::string_view role_name(Role role);  // empty for none

using Shape = std::vector<int64_t>;
inline constexpr int64_t kVariable = -1;  // as the first axis of a Field's shape

inline constexpr size_t kMaxFields = 4096;
inline constexpr size_t kMaxNesting = 16;
inline constexpr size_t kMaxAxes = 16;
inline constexpr size_t kMaxNameBytes = 1024;
inline constexpr uint64_t kMaxStepBytes = uint64_t{1} << 30;
// The most steps that one call adds, draws, reads or updates.
inline constexpr uint64_t kMaxCallSteps = uint64_t{1} << 28;
inline constexpr size_t kMaxOffsets = size_t{1} << 18;  // of one field
inline constexpr size_t kMaxStreams = 65536;            // streams with an open episode, per writer

// Nested fields are named with dots: "obs.camera". A dot or backslash within one part takes a backslash.
std::string join_name(std::span<const std::string> parts);
std::vector<std::string> split_name(std::string_view name);

// Declares a field. Whatever the declaration leaves out is inferred from the first step. It also covers the
// field's `next_` twin, and every field nested under `name`.
struct Field {
  std::string name{};
  std::optional<Shape> shape{};  // as added, before grayscale and resize
  std::optional<DType> dtype{};
  bool optional = false;
  Role role = Role::none;
  std::optional<DType> store_as{};  // a narrower float; sampled as `dtype`
  bool grayscale = false;
  std::optional<std::array<int64_t, 2>> resize{};  // height, width
  std::optional<int> jpeg{};                       // the quality, from 1 to 100
  // Names the field whose successor this field is, as next_X is the successor of X.
  std::optional<std::string> next_of{};
  bool inexact = false;  // X need not equal the next_X before it, so a mismatch cuts no episode
  // A quality from 1 to 100, instead of `jpeg`. Blocks that have not changed come from an earlier frame.
  std::optional<int> video{};
};

// Says which lossy transforms a value went through in the store that it was read from, so that another store
// does not apply them again.
struct Losses {
  Shape shape_as_added;
  bool jpeg = false;  // also set for video, whose blocks are JPEG
  bool video = false;
};

// One field of the steps being added. A Value borrows everything that it points to, and the store copies the
// data before the call returns.
struct Value {
  std::string_view name;
  DType dtype = DType::float32;
  const void* data = nullptr;
  std::span<const int64_t> shape{};    // for add_batch and extend, the first axis counts steps
  std::span<const int64_t> strides{};  // in bytes; empty means C order
  bool untyped = false;                // Python numbers, which take the dtype of a reward or of a twin
  // For add_batch and extend, these have an item per step: the used length of a padded variable axis, and
  // whether the step has this optional field.
  const int64_t* lengths = nullptr;
  const bool* present = nullptr;
  const Losses* losses = nullptr;  // of the Column that the value comes from
  // With `lengths`, for values that are packed and not padded: where each step begins along the variable
  // axis.
  const int64_t* starts = nullptr;

  static Value text(std::string_view name, const char* data, const int64_t& size) {
    return {.name = name, .dtype = DType::text, .data = data, .shape = {&size, 1}};
  }

  template <class T>
  static Value scalar(std::string_view name, const T& value) {
    return {.name = name, .dtype = dtype_of<T>(), .data = &value};
  }

  template <class T>
  static Value array(std::string_view name, const T* data, std::span<const int64_t> shape) {
    return {.name = name, .dtype = dtype_of<T>(), .data = data, .shape = shape};
  }
};

}  // namespace replaydb
