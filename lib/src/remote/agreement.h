#pragma once

#include "remote/messages.h"
#include "write/appender.h"

// How a shard's schema and another process's are brought together. Any thread may call these.
namespace replaydb {

// What `own` becomes by agreeing to `other`, or null if it stays. One that has no steps yet becomes the
// other; any other gains the columns that the other has revealed or added.
std::unique_ptr<Schema> agreed_schema(const Schema& own, const Schema& other);

// Throws SchemaError unless both lay their rows out alike.
void check_same_rows(const Schema& own, const Schema& other);

// The cells of a message, by step and in the numbers of the shard's leaves. It borrows the cells' bytes.
class ReceivedCells {
 public:
  // Throws CorruptError if one does not fit its column.
  ReceivedCells(const Schema& own, const Schema& other, std::span<const SentCell> cells, size_t steps);

  [[nodiscard]] std::span<const EncodedValue> of(size_t step) const {
    return std::span(values_).subspan(starts_[step], starts_[step + 1] - starts_[step]);
  }
  // The name of a field whose cells were left out, since a restore has taken it from the shard.
  std::optional<std::string> lacking;

 private:
  std::vector<EncodedValue> values_;
  std::vector<size_t> starts_;
};

}  // namespace replaydb
