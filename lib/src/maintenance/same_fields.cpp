#include "maintenance/same_fields.h"

#include "schema/names.h"

namespace replaydb {
namespace {

bool same_field(const Leaf& a, const Leaf& b) {
  return encode_record(a.field) == encode_record(b.field) && a.field.jpeg == b.field.jpeg &&
         a.field.next_of == b.field.next_of;
}

void check_same_fields(const ReadView& a, const ReadView& b) {
  for (const Leaf& leaf : a.schema()->leaves) {
    const int64_t other = b.schema()->find(leaf.name());
    if (other < 0 ? !leaf.hidden && !leaf.late : !same_field(leaf, b.schema()->leaves[other])) {
      fail<SchemaError>("field {} of {} {} {}; steps can only join a store with the same fields",
                        quote(plain_name(leaf.name())), quote(a.directory().native()),
                        other < 0 ? "is missing from" : "differs in", quote(b.directory().native()));
    }
    // JPEG frames are copied as they are, so they must be cut alike.
    if (other >= 0 && leaf.grey && !b.schema()->leaves[other].grey) {
      fail<SchemaError>(
          "field {} is stored as grey frames in {}, but as colour pictures in {}; read the steps of one, and "
          "extend the other with them",
          quote(plain_name(leaf.name())), quote(a.directory().native()), quote(b.directory().native()));
    }
  }
}

}  // namespace

void accept_fields(SchemaRecord& schema, const ReadView& owner, const ReadView& source) {
  check_same_fields(owner, source);
  check_same_fields(source, owner);
  for (Leaf& leaf : schema.leaves) {
    const int64_t other = source.schema()->find(leaf.name());
    leaf.hidden &= other < 0 || source.schema()->leaves[other].hidden;
  }
}

void accept_late_fields(std::vector<Leaf>& late, const SchemaRecord& schema, const ReadView& source) {
  for (const Leaf& leaf : source.schema()->leaves) {
    const auto known = std::ranges::find(late, leaf.name(), &Leaf::name);
    if (known != late.end() && !same_field(*known, leaf)) {
      fail<SchemaError>(
          "field {} of {} differs in an earlier source; steps can only join a store with the same fields",
          quote(plain_name(leaf.name())), quote(source.directory().native()));
    }
    if (known == late.end() && !leaf.hidden &&
        std::ranges::count(schema.leaves, leaf.name(), &Leaf::name) == 0)
      late.push_back(leaf);
  }
}

void accept_priorities(Root& root, const ReadView& source) {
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
