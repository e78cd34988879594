#pragma once

#include <span>
#include <vector>

#include "schema/schema.h"

namespace replaydb {

// One column of one step, in its stored dtype and shape.
struct ColumnBytes {
  ByteSpan bytes;
  bool present = false;
  bool was_jpeg = false;  // so a JPEG field must keep it as it is
};

// The first `length` entries of a step's value in C order. It copies to `scratch` only if it must.
ByteSpan contiguous_step(const Value& value, bool several, size_t step, size_t length, Bytes& scratch);

// How many steps the values hold. Throws SchemaError if they disagree.
size_t count_steps(std::span<const Value> values);

// Turns callers' values into stored bytes, a step at a time. It keeps its buffers between calls.
class StepConverter {
 public:
  enum class Steps { one, several, partial };  // the last are several that may lack any field

  // Checks names and shapes. The arguments must outlive the other calls.
  void bind(const Schema& schema, std::span<const Value> values, Steps steps);

  // Throws whatever convert() would.
  void check(size_t step);
  // Valid until the next call.
  std::span<const ColumnBytes> convert(size_t step);

  [[nodiscard]] bool may_fail() const { return may_fail_; }
  [[nodiscard]] bool brings(size_t column) const { return bound_[column] != nullptr; }
  // The variable-length bytes of the largest step seen since bind().
  [[nodiscard]] uint64_t largest_variable_bytes() const { return largest_variable_bytes_; }

 private:
  void check_value(const ColumnSpec& column, const Value& value) const;
  void run(size_t step, bool checking);
  ByteSpan convert_column(const ColumnSpec& column, const Value& value, size_t step, size_t length,
                          bool checking, Bytes& out);

  const Schema* schema_ = nullptr;
  bool several_ = false;
  bool partial_ = false;
  bool may_fail_ = false;
  uint64_t largest_variable_bytes_ = 0;
  std::vector<const Value*> bound_;
  std::vector<ColumnBytes> converted_;
  std::vector<Bytes> buffers_;
  Bytes stages_[2];
  Bytes levels_;
};

}  // namespace replaydb
