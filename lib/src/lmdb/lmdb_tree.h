#pragma once

#include <functional>

#include "base/file.h"
#include "format/records.h"
#include "lmdb/lmdb_layout.h"

// Reads LMDB's two trees with pread, and trusts no byte: whatever is out of place throws CorruptError.
// Nothing here holds state, or notices a writer; see LmdbReader for that.
namespace replaydb {

// A value in the data file. In the free tree, the key's serial is a transaction's number.
struct Stored {
  RecordKey key;
  uint64_t offset = 0;
  uint64_t size = 0;
  bool has_own_pages = false;  // then it stays in its place for as long as it exists
  ByteSpan at_hand{};          // otherwise its bytes, during the visit

  [[nodiscard]] Bytes read(const File& data) const {
    return at_hand.empty() ? data.read(offset, size) : Bytes(at_hand.begin(), at_hand.end());
  }
};

// Returns whether to go on.
using ValueVisitor = std::function<bool(const Stored&)>;

namespace lmdb {

enum class Table { free, main };

void check_page(bool sound, uint64_t page);

struct Metas {
  Meta newest;
  Meta previous;
};
Metas read_metas(const File& data);

// Visits the values from `begin` up to `end` in key order, and returns whether it got to the end.
bool scan(const File& data, const Meta& meta, RecordKey begin, RecordKey end, const ValueVisitor& visit);
// Visits all of a tree, and also checks what only LMDB's own writing relies on.
void audit_tree(const File& data, const Meta& meta, Table table,
                const std::function<void(uint64_t)>& visit_page,
                const std::function<void(const Stored&)>& visit);

// Visits the free list's records from that transaction's on, each with the number of its leaf, until `visit`
// returns false. It checks the pages on the way as audit_tree() does.
void audit_free_records(const File& data, const Meta& meta, uint64_t first_transaction,
                        const std::function<bool(const Stored&, uint64_t leaf)>& visit);

// Of those that transactions before `end` have freed; within each transaction, from the last page down.
void each_free_page(const File& data, const Meta& meta, const std::function<void(uint64_t)>& visit,
                    uint64_t end = UINT64_MAX);
// Each transaction but the first frees pages under its own number, so this repeats `meta.transaction`.
uint64_t last_freeing_transaction(const File& data, const Meta& meta);

// How many pages a large value's own header claims; zero if that header is damaged.
uint64_t claimed_pages(const File& data, const Meta& meta, const Stored& value);

}  // namespace lmdb
}  // namespace replaydb
