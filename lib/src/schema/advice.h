#pragma once

#include "schema/schema.h"

// The declarations that errors recommend, written so that they can be pasted into a call of open(). These
// hold no state, and any thread may call them.
namespace replaydb {

// fields={"name": Field(arguments)}
std::string as_declared(std::string_view name, std::string_view arguments);

// These declare X for a next_X, which covers both.
std::string as_variable(const Field& field);
std::string as_holding(const Field& field, DType dtype);  // values of that dtype too

}  // namespace replaydb
