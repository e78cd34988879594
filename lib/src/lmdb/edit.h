#pragma once

#include <optional>

#include "lmdb/garbage_collector.h"
#include "lmdb/transaction.h"
#include "schema/schema.h"

namespace replaydb {

// One atomic change of a store, for the one thread that has the commit lock. Values are added with put();
// those that the new root no longer holds are deleted, a few with each commit.
class Edit {
 public:
  // `previous` is the file's root, or a new file's first. A store of format 1 is upgraded.
  // Without `free_list`, the caller has just audited the file.
  Edit(const File& data, Root previous, GarbageCollector& collector, FreeListCheck* free_list = nullptr);

  uint64_t new_serial() { return root.next_serial++; }
  void put(RecordKey key, ByteSpan value) { put(key, {&value, 1}); }
  void put(RecordKey key, std::span<const ByteSpan> pieces);
  void erase(RecordKey key);  // of a committed value that the root's ranges would still hold
  void put_schema(ByteSpan sealed);
  void change_schema(const Schema& stored, const Schema& wanted);  // the late columns are the live version's
  void put_metadata(const std::string& compact_json);
  void put_state(CheckpointRecord& owner, const Bytes& chunk);  // may spill
  void put_checkpoint(CheckpointRecord& record);                // gives it its serial
  // For the kinds of Changes: these two keep the live version's account of them.
  void hold(RecordKey key, uint64_t bytes) { root.live.changes[key.kind].add(key.serial, bytes); }
  void release(RecordKey key, uint64_t bytes);
  void append_log(const LogRecord& record);
  void append_masses(uint64_t end_seq, std::span<const float> masses);  // of the steps up to there
  // Those that the root has, which must all be committed.
  const std::vector<GarbageCollector::CheckpointName>& checkpoint_names() {
    return collector_.checkpoints(reader_.value(), root.checkpoints);
  }

  // For a change too large for one transaction: commits the values so far, which nothing holds yet, once they
  // fill one. The old root stays in force.
  void spill(uint64_t at_bytes = kTransactionBytes);
  void commit();

  Root root;
  SerialSet being_copied;  // these values stay for now, also if nothing holds them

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
