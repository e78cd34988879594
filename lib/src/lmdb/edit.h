#pragma once

#include <optional>

#include "lmdb/garbage_collector.h"
#include "lmdb/transaction.h"
#include "schema/schema.h"

namespace replaydb {

// One atomic change of a store. It owns the LMDB transaction and the new root, and belongs to the thread that
// holds the commit lock. Values are added with put(). Values that the new root no longer holds are deleted, a
// few with each commit.
class Edit {
 public:
  // `previous` is the file's current root, or the first root of a new file. A store of format 1 is upgraded.
  // `free_list` may be null only if the caller has just audited or created the file.
  Edit(const File& data, Root previous, GarbageCollector& collector, FreeListCheck* free_list = nullptr);

  uint64_t new_serial() { return root.next_serial++; }
  void put(RecordKey key, ByteSpan value) { put(key, {&value, 1}); }
  void put(RecordKey key, std::span<const ByteSpan> pieces);
  // Deletes a committed value at once. The garbage collector would keep it, since the root's ranges still
  // cover it.
  void erase(RecordKey key);
  void put_schema(const SchemaRecord& rows);
  void put_late_columns(const Schema& schema);
  // Stores a new schema record if the rows' columns changed. Late columns, which were added after the first
  // step, go into the live version instead.
  void change_schema(const Schema& stored, const Schema& wanted);
  void put_metadata(const std::string& compact_json);
  void put_state(CheckpointRecord& owner, const Bytes& chunk);  // may call spill()
  void put_checkpoint(CheckpointRecord& record);                // also assigns the record's serial
  // These two add a value to the live version's Changes (its updates and drops) or remove it, with its cost
  // in bytes.
  void hold(RecordKey key, uint64_t bytes) { root.live.changes[key.kind].add(key.serial, bytes); }
  void release(RecordKey key, uint64_t bytes);
  void append_log(const LogRecord& record);
  // Logs the masses of the consecutive steps that end at `end_seq`.
  void append_masses(uint64_t end_seq, std::span<const float> masses);
  // Returns the names of the root's checkpoints, which must all be committed already.
  const std::vector<GarbageCollector::CheckpointName>& checkpoint_names() {
    return collector_.checkpoints(reader_.value(), root.checkpoints);
  }

  // Splits a change that is too large for one transaction. Once the values put so far reach `at_bytes`, it
  // commits them and begins another transaction. The old root stays in force, so nothing holds those values
  // yet.
  void spill(uint64_t at_bytes = kTransactionBytes);
  void commit();

  Root root;
  // A copy or an export has pinned these serials, so their values are not deleted yet, even if nothing holds
  // them.
  SerialSet pinned;

 private:
  void begin_transaction(const Path& path);
  void put_root(Root& stored);

  const File& data_;
  Root previous_;
  GarbageCollector& collector_;
  FreeListCheck* free_list_;
  std::optional<LmdbReader> reader_;
  std::optional<Transaction> transaction_;
  std::optional<CheckpointRecord> checkpoint_;
  SerialsByKind added_;
  size_t large_puts_ = 0;
  size_t released_ = 0;
};

}  // namespace replaydb
