#pragma once

#include "base/waiting.h"
#include "lmdb/lmdb_reader.h"
#include "shared/locks.h"

// Reads a store value by value, without decoding steps, for the commands that check or copy all of it.
// All of these may run beside a writer.
namespace replaydb {

// Oldest first.
std::vector<LmdbValue> list_values(const LmdbReader& reader, const SerialsByKind& held);

// A value whose every checksum holds, without its padding. Nothing if a writer has deleted it.
std::optional<Bytes> read_checked(const File& data, RecordKey key, const ValueTable* salvaged = nullptr);

// As read_lmdb(), for a `read` that may take longer than two commits: if a writer keeps outdating it,
// the writer has to wait for it.
auto read_lmdb_at_length(const File& data, const Locks& locks, auto&& read) {
  constexpr int kTriesBesideWriter = 3;
  for (int tries = 1;; ++tries, check_interrupt()) {
    std::optional<CommitPause> pause;
    if (tries > kTriesBesideWriter) pause.emplace(locks);
    if (auto result = try_read_lmdb(data, read)) return std::move(*result);
  }
}

}  // namespace replaydb
