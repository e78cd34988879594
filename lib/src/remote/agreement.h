#pragma once

#include "remote/messages.h"
#include "write/appender.h"

// Reconciles a shard's schema (`own`) with the schema that another process has sent (`other`). Any thread may
// call these.
namespace replaydb {

// Returns what `own` becomes by agreeing to `other`, or null if `own` stays as it is. A schema that has seen
// no step yet becomes `other`. Any other schema gains the columns that `other` has revealed or added.
std::unique_ptr<Schema> agreed_schema(const Schema& own, const Schema& other);

// Throws SchemaError unless both schemas lay their rows out alike.
void check_same_rows(const Schema& own, const Schema& other);

// The cells of a message, grouped by step and renumbered to the shard's columns. It borrows the cells' bytes.
class ReceivedCells {
 public:
  // Throws CorruptError if a cell does not fit its column.
  ReceivedCells(const Schema& own, const Schema& other, std::span<const SentCell> cells, size_t steps);

  [[nodiscard]] std::span<const EncodedValue> of(size_t step) const {
    return std::span(values_).subspan(starts_[step], starts_[step + 1] - starts_[step]);
  }
  // The name of a field whose cells were left out, since a restore has removed the field from the shard.
  std::optional<std::string> removed_field;

 private:
  std::vector<EncodedValue> values_;
  std::vector<size_t> starts_;
};

}  // namespace replaydb
