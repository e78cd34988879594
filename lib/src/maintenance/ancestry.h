#pragma once

#include "lmdb/lmdb_reader.h"

// Tells whether one copy of a store is a later state than another. Serials alone cannot tell, since two
// copies that are both written to hand out the same serials. An ancestry lists the branches that lead to a
// state, oldest first, and each copy begins a new branch. These functions hold no state, and any thread may
// call them.
namespace replaydb {

using Ancestry = std::vector<Branch>;

// Returns the ancestry of the store as it is now.
Ancestry ancestry_of(const LmdbReader& reader, const Root& root);
// Cuts an ancestry off at the moment just after `serial` was taken.
Ancestry ancestry_until(Ancestry ancestry, uint64_t serial);
// Whether the state that `ancestry` leads to has had every value that the store of `reader` holds.
bool descends_from(const Ancestry& ancestry, const LmdbReader& reader);
// Whether the metadata of `root`, whose ancestry is given, is known to be the metadata of `other` or a later
// state of that metadata.
bool has_had_metadata_of(const Root& root, const Ancestry& ancestry, const Root& other);

}  // namespace replaydb
