#pragma once

#include <span>

#include "schema/schema.h"

// Builds schemas from declarations and from a store's first step. These functions hold no state, and any
// thread may call them.
namespace replaydb {

// Returns the schema that a store's first step defines. `several` says that the values' first axis counts
// steps.
Schema infer_schema(std::span<const Field> declared, std::span<const Value> values, bool several);

// Returns the schema after add_field(), or null if the call changes nothing.
std::unique_ptr<Schema> with_field(const Schema& stored, const Field& field);

// Throws SchemaError naming the first declaration that the stored schema contradicts.
void check_declarations(const Schema& stored, std::span<const Field> declared,
                        const char* remedy = "leave it out, or use a new directory");

// Returns the column with the video, jpeg, resize, dtype and role that are declared for it. Its layout may no
// longer suit it. Throws SchemaError for a narrower dtype.
ColumnSpec with_declarations(ColumnSpec column, std::span<const Field> declared);

// Returns the stored declarations, followed by `more`.
std::vector<Field> all_declarations(const Schema& stored, std::span<const Field> more);

// Merges the declarations that cover one column; the more specific one wins. A conventional name, such as
// "reward", gives the column no role here.
Field declaration_of(std::span<const Field> declared, std::string_view name);

}  // namespace replaydb
