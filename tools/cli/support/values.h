#pragma once

#include <replaydb/batch.h>

#include <functional>
#include <string>

// These functions format a column that holds one step. They stream their output, so an array is never held as
// text.
namespace replaydb::cli {

Shape shape_in_step(const Column& column);
bool is_present(const Column& column);

// Prints the exact values as nested lists, and a text in quotes. In JSON, NaN and infinities are strings and
// a complex number is a pair.
void print_values(const Column& column, bool json);
void each_value_text(const Column& column, bool json, const std::function<void(std::string_view)>& take);
std::string summarize_values(const Column& column);

}  // namespace replaydb::cli
