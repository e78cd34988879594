#pragma once

#include <functional>

#include "base/file.h"
#include "format/records.h"
#include "lmdb/lmdb_layout.h"

// Reads LMDB's main tree and free tree with pread, and trusts no byte: whatever is out of place throws
// CorruptError. These functions hold no state, and any thread may call them. They do not notice a concurrent
// writer; LmdbReader does.
namespace replaydb {

// A value in the data file. In the free tree, the key's serial is a transaction's number.
struct LmdbValue {
  RecordKey key;
  uint64_t offset = 0;
  uint64_t size = 0;
  // A value that has overflow pages of its own stays in place for as long as it exists.
  bool has_own_pages = false;
  // The bytes of any other value are here, but only during the visit.
  ByteSpan inline_bytes{};

  [[nodiscard]] Bytes read(const File& data) const {
    return inline_bytes.empty() ? data.read(offset, size) : Bytes(inline_bytes.begin(), inline_bytes.end());
  }
};

// Returns whether to go on.
using ValueVisitor = std::function<bool(const LmdbValue&)>;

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
// Visits every page and value of a tree. It also checks the invariants that matter only when LMDB writes.
void audit_tree(const File& data, const Meta& meta, Table table,
                const std::function<void(uint64_t)>& visit_page,
                const std::function<void(const LmdbValue&)>& visit);

// Visits the free list's records from `first_transaction` on, each with the number of its leaf page, until
// `visit` returns false. It checks the pages on the way as audit_tree() does.
void audit_free_records(const File& data, const Meta& meta, uint64_t first_transaction,
                        const std::function<bool(const LmdbValue&, uint64_t leaf)>& visit);

// Visits the pages that the transactions before `end` have freed, each transaction's in descending order.
void each_free_page(const File& data, const Meta& meta, const std::function<void(uint64_t)>& visit,
                    uint64_t end = UINT64_MAX);
// Returns the newest transaction in the free list. Each transaction but the first frees pages under its own
// number, so in an undamaged file the result equals `meta.transaction`.
uint64_t last_freeing_transaction(const File& data, const Meta& meta);

// Returns how many pages a large value's own header claims, or zero if that header is damaged.
uint64_t claimed_pages(const File& data, const Meta& meta, const LmdbValue& value);

}  // namespace lmdb
}  // namespace replaydb
