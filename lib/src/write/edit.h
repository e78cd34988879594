#pragma once

#include <optional>

#include "storage/lmdb_reader.h"
#include "storage/transaction.h"

namespace replaydb {

// What the checkpoints hold, read again only when they change.
class Pins {
 public:
  const Holdings& of(const LmdbReader& reader, const SerialSet& checkpoints, const CheckpointRecord* added);

 private:
  Bytes known_;
  Holdings held_;
};

// One atomic change of a store, under the commit lock. Values are added with put(); those that the new root
// no longer holds are deleted, a few with each commit.
class Edit {
 public:
  // `previous` is the file's root, or a new file's first.
  Edit(const File& data, Root previous, Pins& pins);

  uint64_t new_serial() { return root.next_serial++; }
  void put(RecordKey key, ByteSpan value) { put(key, {&value, 1}); }
  void put(RecordKey key, std::span<const ByteSpan> pieces);
  void erase(RecordKey key);  // of a committed value that the root's ranges would still hold
  void put_schema(ByteSpan sealed);
  void put_state(CheckpointRecord& owner, const Bytes& chunk);  // may spill
  void put_checkpoint(CheckpointRecord& record);                // gives it its serial
  void append_log(const LogRecord& record);

  // For a change too large for one transaction: commits the values so far, which nothing holds yet, once they
  // fill one. The old root stays in force.
  void spill(uint64_t at_bytes = kTransactionBytes);
  void commit();

  Root root;
  SerialSet being_copied;  // these values stay for now, also if nothing holds them

 private:
  bool collect(const Holdings& held, std::vector<RecordKey>& erased);
  void join_ranges(Kind kind, SerialSet& set, const std::vector<RecordKey>& erased) const;

  const File& data_;
  Root previous_;
  Pins& pins_;
  std::optional<LmdbReader> reader_;
  std::optional<Transaction> transaction_;
  std::optional<CheckpointRecord> checkpoint_;
  Holdings added_;
  size_t large_puts_ = 0;
};

}  // namespace replaydb
