#pragma once

#include "base/pages.h"

// Lays out the values of variable-length columns. Texts are padded as other values are, unless a few long
// ones would make that wasteful; then they are packed, and the column gets `starts`. Any thread may call
// these.
namespace replaydb {

int64_t longest_of(const Column& column);

// Gives a column that has its lengths room for its texts. Returns the bytes that a text has on average.
size_t allocate_texts(const ArrayPool& arrays, Column& column);

// The same, and copies the texts there.
void fill_texts(const ArrayPool& arrays, Column& column, std::span<const std::string_view> texts);

}  // namespace replaydb
