#pragma once

#include "snapshot/snapshot.h"

// Checks that one store's steps fit another store, for the commands that move steps between stores. These
// functions hold no state, and any thread may call them.
namespace replaydb {

// The fields that a store's steps will have, and the store's path for errors.
struct StoreFields {
  explicit StoreFields(const Snapshot& store) : directory(store.directory()), schema(store.schema()) {}

  Path directory;
  SchemaRef schema;
};

// Throws SchemaError unless `owner` and `source` have the same fields, apart from late fields. `schema` is a
// copy of the owner's schema, and each of its hidden columns is revealed if `source` shows that column.
void accept_fields(SchemaRecord& schema, const StoreFields& owner, const StoreFields& source);

// Appends to `late` each field of `source` that neither `schema` nor `late` has yet.
void accept_late_fields(std::vector<ColumnSpec>& late, const SchemaRecord& schema, const StoreFields& source);

// Gives `root` the source's priority settings if the root has none. Throws SchemaError if the two have
// different settings.
void accept_priorities(Root& root, const Snapshot& source);

}  // namespace replaydb
