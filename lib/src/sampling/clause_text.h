#pragma once

#include "replaydb/store.h"

namespace replaydb {

// Reads one comparison, such as "success==true" or "task in push,lift". The fields tell text from numbers.
// Throws std::invalid_argument.
Clause parse_clause(const std::string& text, const std::vector<Field>& fields);

}  // namespace replaydb
