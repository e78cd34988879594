#pragma once

#include "replaydb/store.h"
#include "sampling/source.h"
#include "schema/input.h"

namespace replaydb {

// The values of an update, each with a first axis that has an entry for each id. It borrows the Revision, and
// stays in the caller's thread.
class RevisedValues {
 public:
  // Throws SchemaError if a field cannot be updated, or a value's axes fit neither the ids nor the field.
  RevisedValues(const Revision& revision, const Schema& schema);

  // Binds `converter` to the values, and throws if any would be refused.
  void validate(const Schema& schema, const Options& options, StepConverter& converter) const;

  std::vector<Value> values;
  std::vector<size_t> leaves;

 private:
  Value for_each_id(const Leaf& leaf, Value value, const Revision& revision);

  std::span<const int64_t> ids_;
  std::vector<Shape> axes_;
};

}  // namespace replaydb
