#pragma once

#include "replaydb/store.h"

#include "schema/input.h"

namespace replaydb {

// The arguments of one call of update(). The request borrows the caller's arrays, and stays in the caller's
// thread.
struct UpdateRequest {
  std::span<const int64_t> ids;
  std::span<const int64_t> id_shape;
  std::span<const Value> values;
  bool only_check = false;

  void check() const;  // makes the checks that need no schema
};

// The values of an update, each with a first axis that has an entry for each id. It borrows the
// UpdateRequest, and stays in the caller's thread.
class UpdateValues {
 public:
  // Throws SchemaError if a field cannot be updated, or a value's axes fit neither the ids nor the field.
  UpdateValues(const UpdateRequest& request, const Schema& schema);

  // Binds `converter` to the values, and throws if any would be refused.
  void validate(const Schema& schema, const Options& options, StepConverter& converter) const;

  std::vector<Value> values;
  std::vector<size_t> columns;

 private:
  Value for_each_id(const ColumnSpec& column, Value value, const UpdateRequest& request);

  std::span<const int64_t> ids_;
  std::vector<Shape> axes_;
};

}  // namespace replaydb
