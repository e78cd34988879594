#pragma once

#include "base/waiting.h"
#include "lmdb/lmdb_reader.h"
#include "shared/locks.h"

// Reads a store value by value, without decoding steps, for the commands that check or copy all of it.
// Any thread may call these, even while the store has a writer.
namespace replaydb {

// Lists the `held` values, oldest first.
std::vector<LmdbValue> list_values(const LmdbReader& reader, const SerialsByKind& held);

// Returns a value's bytes without their padding, or nothing if a writer has deleted the value. Throws
// CorruptError unless every checksum in the value holds.
std::optional<Bytes> read_checked(const File& data, RecordKey key, const ValueTable* salvaged = nullptr);

// Like read_lmdb(), for a `read` that may take longer than two commits. If a writer keeps overtaking the
// read, commits are paused until the read is done.
auto read_lmdb_at_length(const File& data, const Locks& locks, auto&& read) {
  constexpr int kTriesBesideWriter = 3;
  for (int tries = 1;; ++tries, check_interrupt()) {
    std::optional<CommitPause> pause;
    if (tries > kTriesBesideWriter) pause.emplace(locks);
    if (auto result = try_read_lmdb(data, read)) return std::move(*result);
  }
}

}  // namespace replaydb
