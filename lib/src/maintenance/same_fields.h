#pragma once

#include "snapshot/snapshot.h"

// Whether one store's steps fit another, for the commands that move steps between stores.
namespace replaydb {

// Throws SchemaError unless both have the same fields, late ones aside. Then `schema`, which is one of
// theirs, shows each field that `source` shows.
void accept_fields(SchemaRecord& schema, const Snapshot& owner, const Snapshot& source);

// Adds the fields of `source` that neither `schema` nor `late` has to `late`.
void accept_late_fields(std::vector<ColumnSpec>& late, const SchemaRecord& schema, const Snapshot& source);

// Gives `root` the source's priority settings if it has none. Throws SchemaError if it has others.
void accept_priorities(Root& root, const Snapshot& source);

}  // namespace replaydb
