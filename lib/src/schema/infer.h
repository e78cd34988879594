#pragma once

#include <span>

#include "schema/schema.h"

namespace replaydb {

// The schema that the first call defines. `several` says that the values' first axis counts steps.
Schema infer_schema(std::span<const Field> declared, std::span<const Value> values, bool several);

// The schema after add_field(), or null if that changes nothing.
std::unique_ptr<Schema> with_field(const Schema& stored, const Field& field);

// Throws SchemaError naming the first declaration that the stored schema contradicts.
void check_declarations(const Schema& stored, std::span<const Field> declared);

// The stored declarations, and those of `more` that are new.
std::vector<Field> all_declarations(const Schema& stored, std::span<const Field> more);

// What the declarations say of one column; the more specific one wins. Its name gives it no role here.
Field declaration_of(std::span<const Field> declared, std::string_view name);

}  // namespace replaydb
