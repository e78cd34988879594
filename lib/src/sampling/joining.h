#pragma once

#include "base/pages.h"

// Puts the rows of several batches into one. A variable axis, which follows the leading ones, is padded to
// the longest. Any thread may call these.
namespace replaydb {

// Row i of the concatenation goes to order[i]. Throws SchemaError if a part lacks a column of the first.
Batch join_batches(const ArrayPool& arrays, const std::vector<Batch>& parts, std::span<const size_t> order);

// Row i of `part`, which has the same columns, goes to rows[i].
void replace_rows(const ArrayPool& arrays, Batch& batch, std::span<const size_t> rows, const Batch& part);

}  // namespace replaydb
