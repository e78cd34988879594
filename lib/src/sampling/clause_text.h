#pragma once

#include "replaydb/store.h"

namespace replaydb {

// Parses one comparison, such as "success==true" or "task in push,lift". `fields` tell whether the values are
// texts or numbers. Throws std::invalid_argument. Any thread may call it.
Clause parse_clause(const std::string& text, const std::vector<Field>& fields);

}  // namespace replaydb
