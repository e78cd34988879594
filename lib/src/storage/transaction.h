#pragma once

#include <memory>

#include "base/file.h"
#include "storage/records.h"

struct MDB_env;
struct MDB_txn;

namespace replaydb {

// One synced LMDB write transaction; the caller holds the commit lock. It opens and closes an environment of
// its own, so that no map stays resident, outgrows its size or crosses a fork.
class Transaction {
 public:
  explicit Transaction(Path file);

  void put(RecordKey key, ByteSpan value) { put(key, {&value, 1}); }
  void put(RecordKey key, std::span<const ByteSpan> pieces);  // as one value
  void erase(RecordKey key);
  void commit();

  [[nodiscard]] uint64_t number() const;
  [[nodiscard]] uint64_t bytes() const { return bytes_; }

 private:
  void check(int code) const;
  void find_map();
  void release_map() const;

  Path path_;
  uint64_t bytes_ = 0;
  uint64_t page_bytes_ = 0;
  unsigned table_ = 0;
  std::span<std::byte> map_;  // empty if it is not known
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment_;
  std::unique_ptr<MDB_txn, void (*)(MDB_txn*)> transaction_;
};

// Gives the pages that the next transaction could reuse back to the file system, under the commit lock.
// A copy-on-write disk needs that room before it can take new bytes in their place.
void discard_free_pages(const Path& file);

// Transactions stay about this small, which bounds their memory and how far the file outgrows its data.
inline constexpr uint64_t kTransactionBytes = 4 * kMiB;
// Steps that arrive faster than the disk takes them go in larger ones, since each sync stalls the disk.
inline constexpr uint64_t kAppendBytes = 2 * kTransactionBytes;

std::string lmdb_version();

}  // namespace replaydb
