#pragma once

#include "schema/schema.h"

// Formats the declarations that errors recommend, so that they can be pasted into a call of open(). These
// functions hold no state, and any thread may call them.
namespace replaydb {

// Returns `fields={"name": Field(arguments)}`.
std::string as_declared(std::string_view name, std::string_view arguments);

// Given a next_X, both functions declare X instead, since that declaration covers both fields.
std::string as_variable(const Field& field);
std::string as_holding(const Field& field, DType dtype);  // with a dtype wide enough for `dtype` too

}  // namespace replaydb
