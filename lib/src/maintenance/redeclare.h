#pragma once

#include "maintenance/scanner.h"

// Applies merge()'s declarations to the fields of its sources. These functions hold no state, and any thread
// may call them.
namespace replaydb {

// Returns the source's schema under the declarations. `first` is the result for an earlier source, or null.
// Throws SchemaError if a declaration does not suit its field.
SchemaRef redeclare(Scanner& source, std::span<const Field> declared, const Schema* first);

}  // namespace replaydb
