#pragma once

#include <memory>

#include "base/file.h"
#include "format/records.h"

struct MDB_env;
struct MDB_txn;

namespace replaydb {

class FreeListCheck;

// One synced LMDB write transaction; the caller holds the commit lock. It opens and closes an environment of
// its own, so that no map stays resident, outgrows its size or crosses a fork.
class Transaction {
 public:
  // The caller has already called begin() on `free_list`. It may be null for a file that was audited or
  // created a moment ago.
  explicit Transaction(Path file, FreeListCheck* free_list = nullptr);

  void put(RecordKey key, ByteSpan value) { put(key, {&value, 1}); }
  void put(RecordKey key, std::span<const ByteSpan> pieces);  // joins the pieces into one value
  void erase(RecordKey key);
  void commit();

  [[nodiscard]] uint64_t number() const;
  [[nodiscard]] uint64_t bytes() const { return bytes_; }

 private:
  void check(int code) const;
  void find_map();
  void release_map() const;

  Path path_;
  FreeListCheck* free_list_;
  uint64_t bytes_ = 0;
  uint64_t page_bytes_ = 0;
  unsigned table_ = 0;
  std::span<std::byte> map_;  // LMDB's memory map; empty if its address is not known
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment_;
  std::unique_ptr<MDB_txn, void (*)(MDB_txn*)> transaction_;
};

// Gives the pages that the next transaction could reuse back to the file system, under the commit lock.
// A copy-on-write disk needs that room before it can take new bytes in their place.
void discard_free_pages(const Path& file);
// Gives back only the space that failed commits have written past the last page. Returns whether there was
// any.
bool discard_failed_commits(const Path& file);

// Transactions stay about this small, which bounds their memory and how far the file outgrows its data.
inline constexpr uint64_t kTransactionBytes = 4 * kMiB;
// Steps that arrive faster than the disk takes them go in larger transactions, since each sync stalls the
// disk.
inline constexpr uint64_t kAppendBytes = 2 * kTransactionBytes;

std::string lmdb_version();

}  // namespace replaydb
