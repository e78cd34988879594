#pragma once

#include <algorithm>

#include "base/pages.h"

// Puts the rows of several batches into one batch. A variable axis, which follows the leading axes, is padded
// to the longest. Any thread may call these functions.
namespace replaydb {

inline constexpr std::array kBatchArrays = {&Batch::ids,      &Batch::weights, &Batch::mask,
                                            &Batch::is_first, &Batch::source,  &Batch::streams};
inline constexpr std::array kColumnGroups = {&Batch::columns, &Batch::discount, &Batch::padded};
inline constexpr std::array kColumnArrays = {&Column::values, &Column::lengths, &Column::present};

// Returns the column called `name`, or null. Stores mostly have their fields in the same order, so the index
// `likely` is tried first.
template <class Named>
const Named* find_column(const std::vector<Named>& columns, const std::string& name, size_t likely) {
  if (likely < columns.size() && columns[likely].name == name) return &columns[likely];
  const auto found = std::ranges::find(columns, name, &Named::name);
  return found != columns.end() ? &*found : nullptr;
}

// Row i of the concatenated parts goes to row order[i]. Throws SchemaError if a part lacks a column of the
// first part.
Batch join_batches(const ArrayPool& arrays, const std::vector<Batch>& parts, std::span<const size_t> order);

// Builds a batch of `whole_rows` rows from consecutive pieces with the same columns, of which the caller need
// hold only one at a time. `piece` goes to the `count` rows from `first` on; the piece at row 0 allocates
// `whole`. A column of texts, or of variable length with a longer value in this piece, is copied whole.
void copy_piece(const ArrayPool& arrays, const Batch& piece, size_t first, size_t count, size_t whole_rows,
                Batch& whole);

}  // namespace replaydb
