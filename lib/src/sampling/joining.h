#pragma once

#include <algorithm>

#include "base/pages.h"

// Puts the rows of several batches into one. A variable axis, which follows the leading ones, is padded to
// the longest. Any thread may call these.
namespace replaydb {

inline constexpr std::array kBatchArrays = {&Batch::ids,      &Batch::weights, &Batch::mask,
                                            &Batch::is_first, &Batch::source,  &Batch::streams};
inline constexpr std::array kColumnGroups = {&Batch::columns, &Batch::discount, &Batch::padded};
inline constexpr std::array kColumnArrays = {&Column::values, &Column::lengths, &Column::present};

// Null if there is none. Stores mostly have their fields in the same order, so it tries `likely` first.
template <class Named>
const Named* find_column(const std::vector<Named>& columns, const std::string& name, size_t likely) {
  if (likely < columns.size() && columns[likely].name == name) return &columns[likely];
  const auto found = std::ranges::find(columns, name, &Named::name);
  return found != columns.end() ? &*found : nullptr;
}

// Row i of the concatenation goes to order[i]. Throws SchemaError if a part lacks a column of the first.
Batch join_batches(const ArrayPool& arrays, const std::vector<Batch>& parts, std::span<const size_t> order);

// A batch of that many rows of zeros, with the arrays and columns of `like`.
Batch blank_batch(const ArrayPool& arrays, const Batch& like, size_t rows);

// Row i of `part`, which has the same columns, goes to rows[i].
void replace_rows(const ArrayPool& arrays, Batch& batch, std::span<const size_t> rows, const Batch& part);

}  // namespace replaydb
