#include "maintenance/same_fields.h"

#include "schema/names.h"

namespace replaydb {
namespace {

bool same_field(const ColumnSpec& a, const ColumnSpec& b) {
  return encode_record(a.field) == encode_record(b.field) && a.field.jpeg == b.field.jpeg &&
         a.field.video == b.field.video && a.field.next_of == b.field.next_of;
}

void check_same_fields(const StoreFields& a, const StoreFields& b) {
  for (const ColumnSpec& column : a.schema->columns) {
    const int64_t other = b.schema->find(column.name());
    if (other < 0 ? !column.hidden && !column.late : !same_field(column, b.schema->columns[other])) {
      fail<SchemaError>(
          "field {} of {} {} {}; steps can only join a store with the same fields{}",
          quote(plain_name(column.name())), quote(a.directory.native()),
          other < 0 ? "is missing from" : "differs in", quote(b.directory.native()),
          other < 0 ? "" : ", so merge them with one dtype, resize, and video or jpeg declared for it");
    }
    // Lossy frames are copied as they are, so both stores must cut a value into the same frames.
    if (other >= 0 && column.grey && !b.schema->columns[other].grey) {
      fail<SchemaError>(
          "field {} is stored as grey frames in {}, but as colour pictures in {}; read the steps of one, and "
          "extend the other with them",
          quote(plain_name(column.name())), quote(a.directory.native()), quote(b.directory.native()));
    }
  }
}

}  // namespace

void accept_fields(SchemaRecord& schema, const StoreFields& owner, const StoreFields& source) {
  check_same_fields(owner, source);
  check_same_fields(source, owner);
  for (ColumnSpec& column : schema.columns) {
    const int64_t other = source.schema->find(column.name());
    column.hidden &= other < 0 || source.schema->columns[other].hidden;
  }
}

void accept_late_fields(std::vector<ColumnSpec>& late, const SchemaRecord& schema,
                        const StoreFields& source) {
  for (const ColumnSpec& column : source.schema->columns) {
    const auto known = std::ranges::find(late, column.name(), &ColumnSpec::name);
    if (known != late.end() && !same_field(*known, column)) {
      fail<SchemaError>(
          "field {} of {} differs in an earlier source; steps can only join a store with the same fields",
          quote(plain_name(column.name())), quote(source.directory.native()));
    }
    if (known == late.end() && !column.hidden &&
        std::ranges::count(schema.columns, column.name(), &ColumnSpec::name) == 0)
      late.push_back(column);
  }
}

void accept_priorities(Root& root, const Snapshot& source) {
  const auto& theirs = source.root().priorities;
  if (!root.priorities) root.priorities = theirs;
  if (theirs && (theirs->alpha != root.priorities->alpha || theirs->eps != root.priorities->eps)) {
    fail<SchemaError>(
        "store {} has priority_alpha {} and priority_eps {}, but its steps would join {} and {}",
        quote(source.directory().native()), theirs->alpha, theirs->eps, root.priorities->alpha,
        root.priorities->eps);
  }
}

}  // namespace replaydb
