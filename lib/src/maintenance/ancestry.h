#pragma once

#include "lmdb/lmdb_reader.h"

// Tells whether one copy of a store is a later state than another. Serials alone cannot: two copies that are
// both written to hand out the same ones. An ancestry lists the branches that lead to a state, oldest first.
namespace replaydb {

using Ancestry = std::vector<Branch>;

// Of the store as it is now.
Ancestry ancestry_of(const LmdbReader& reader, const Root& root);
// Of the moment just after that serial was taken.
Ancestry ancestry_until(Ancestry ancestry, uint64_t serial);
// Whether the state that `ancestry` leads to has had every value that the store of `reader` holds.
bool descends_from(const Ancestry& ancestry, const LmdbReader& reader);
// Whether the metadata of `root`, whose ancestry is given, is known to be that of `other` or a later state of
// it.
bool has_had_metadata_of(const Root& root, const Ancestry& ancestry, const Root& other);

}  // namespace replaydb
