#pragma once

#include "base/pages.h"

// Lays out the values of variable-length columns. Texts are padded as other values are, unless a few long
// ones would make that wasteful; then they are packed, and the column gets `starts`. Any thread may call
// these.
namespace replaydb {

int64_t longest_of(const Column& column);

// Allocates the texts of a column whose lengths are set. Returns the array's width: the longest length, or
// about the average if the texts are packed.
size_t allocate_texts(const ArrayPool& arrays, Column& column);

// Allocates like allocate_texts(), and copies `texts` into the column.
void fill_texts(const ArrayPool& arrays, Column& column, std::span<const std::string_view> texts);

}  // namespace replaydb
