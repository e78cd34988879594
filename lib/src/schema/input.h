#pragma once

#include <span>
#include <vector>

#include "schema/schema.h"

namespace replaydb {

struct EncodedFrames;

// One column of one step, in its stored dtype and shape.
struct ColumnBytes {
  ByteSpan bytes;
  bool present = false;
  bool was_lossy = false;  // it was decoded from JPEG or video, so a lossy field must store it without loss
  bool was_video = false;
  const EncodedFrames* frames = nullptr;  // stands in for the bytes; see codec/frame_encoder.h
};

// Returns the first `length` entries of a step's value in C order. It copies to `scratch` only if it must.
// Here and elsewhere, `several` says that the value's first axis counts steps.
ByteSpan contiguous_step(const Value& value, bool several, size_t step, size_t length, Bytes& scratch);

// Returns how many steps the values hold. Throws SchemaError if they disagree.
size_t count_steps(std::span<const Value> values);

// Checks callers' values against a schema and converts them to their stored dtype and shape, a step at a
// time. It owns its buffers and keeps them between calls. One thread at a time.
class StepConverter {
 public:
  enum class Steps { one, several, partial };  // partial steps are several that may lack any field

  // Checks names and shapes. The arguments must outlive the other calls.
  void bind(const Schema& schema, std::span<const Value> values, Steps steps);

  // Throws whatever convert() would.
  void check(size_t step);
  // The result is valid until the next call.
  std::span<const ColumnBytes> convert(size_t step);

  [[nodiscard]] bool may_fail() const { return may_fail_; }
  [[nodiscard]] bool brings(size_t column) const { return bound_[column] != nullptr; }
  // The variable-length bytes of the largest step seen since bind().
  [[nodiscard]] uint64_t largest_variable_bytes() const { return largest_variable_bytes_; }

 private:
  void check_value(const ColumnSpec& column, const Value& value) const;
  void run(size_t step, bool checking);
  uint64_t run_column(size_t index, size_t step, bool checking, uint64_t variable_bytes);
  ByteSpan convert_column(const ColumnSpec& column, const Value& value, size_t step, size_t length,
                          bool checking, Bytes& out);

  const Schema* schema_ = nullptr;
  bool several_ = false;
  bool partial_ = false;
  bool may_fail_ = false;
  uint64_t largest_variable_bytes_ = 0;
  std::vector<const Value*> bound_;
  std::vector<const std::byte*>
      plain_;  // for each column, its values if the steps need no conversion or check
  std::vector<ColumnBytes> converted_;
  std::vector<Bytes> buffers_;
  Bytes stages_[2];
  Bytes levels_;
  Bytes reducer_scratch_;
};

}  // namespace replaydb
