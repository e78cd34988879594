#pragma once

#include "replaydb/store.h"
#include "schema/input.h"

namespace replaydb {

// The arguments of one call of add(). The request borrows the caller's arrays, and stays in the caller's
// thread.
struct AddRequest {
  std::span<const Value> values;
  bool several = false;
  std::optional<int64_t> stream;  // if unset, `streams` has each step's stream, or else step i has stream i
  std::span<const int64_t> streams{};
  std::span<const bool> skip{};
  std::span<const double> priorities{};
  std::span<const bool> is_first{};

  // Returns the number of steps. Throws unless the arguments agree on that number.
  [[nodiscard]] size_t checked_count() const;
  [[nodiscard]] bool skips(size_t step) const { return !skip.empty() && skip[step]; }
  [[nodiscard]] uint32_t stream_of(size_t step) const {
    return stream ? *stream : streams.empty() ? static_cast<int64_t>(step) : streams[step];
  }
  [[nodiscard]] double priority_of(size_t step) const {
    return priorities[priorities.size() == 1 ? 0 : step];
  }
};

// Returns a schema in which the hidden columns that `converter` has values for are visible, or null if it has
// values for no hidden column.
std::unique_ptr<Schema> with_revealed(const Schema& schema, const StepConverter& converter);

void check_stream(int64_t stream);
// Throws SchemaError, with the `memory` to pass, if the budget is too small for a step of `step_bytes`.
void check_budget(const Options& options, uint64_t step_bytes, uint64_t scratch_bytes);

// Binds `converter` to the steps, and throws if any step would be refused. If the steps define or extend the
// schema, returns the new schema, which must be committed before they are added.
std::unique_ptr<Schema> validate(const AddRequest& request, size_t count, const Schema& stored,
                                 const Options& options, StepConverter& converter);

}  // namespace replaydb
