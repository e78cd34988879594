#pragma once

#include "maintenance/step_reader.h"

namespace replaydb {

// Whether the values of column `from` must change to fit column `to`. Lossy frames that keep their size and
// quality do not.
bool needs_conversion(const ColumnSpec& from, const ColumnSpec& to);

// Reads one column of a store's steps for a column of another schema, which may declare it differently. It
// owns the latest converted value. Both columns must outlive it. One thread at a time.
class ColumnCopier {
 public:
  // `from` is null if the store lacks the column.
  ColumnCopier(const ColumnSpec* from, const ColumnSpec& to);

  [[nodiscard]] bool converts() const { return conversion_.has_value(); }
  // Returns the value of the reader's step. Throws SchemaError if the column `to` cannot hold it.
  ColumnBytes read(StepReader& reader);

 private:
  ColumnBytes convert(ByteSpan stored);

  const ColumnSpec* from_;
  const ColumnSpec* to_;
  bool keeps_pixels_ = true;
  std::optional<Schema> conversion_;  // of one column, which takes the stored values as if they were added
  StepConverter converter_;
};

// Returns a copier for each column of `to`.
std::vector<ColumnCopier> column_copiers(const Schema& from, const Schema& to);

}  // namespace replaydb
