#include "lmdb/edit.h"

#include <fcntl.h>

#include "lmdb/audit.h"
#include "lmdb/directory.h"
#include "replaydb/replaydb.h"
#include "support/with_directory.h"

namespace replaydb::test {

// These tests use records of the priority log, which stand for values of any kind.
class Edits : public WithDirectory {
 protected:
  Edits() {
    Store::open(path, {.capacity = 10}).close();
    data = File(path / kDataFile, O_RDONLY);
  }

  Root commit(const std::function<void(Edit&)>& change) {
    Edit edit(data, LmdbReader(data).root(), collector);
    change(edit);
    edit.commit();
    check_before_writing(LmdbReader(data));
    return edit.root;
  }

  static void append(Edit& edit) { edit.append_masses(1, std::array{1.0F}); }
  static void forget_log(Edit& edit) {
    edit.root.live.log = {};
    edit.root.live.log_bytes = 0;
  }
  static void checkpoint(Edit& edit) {
    CheckpointRecord record{.name = "kept", .version = edit.root.live};
    edit.put_checkpoint(record);
  }

  [[nodiscard]] size_t stored_records() const {
    size_t count = 0;
    LmdbReader(data).scan(Kind::log, SerialSet::everything(), [&](const LmdbValue&) { return ++count > 0; });
    return count;
  }

  File data;
  GarbageCollector collector;
};

TEST_F(Edits, OneThatIsNotCommittedChangesNothing) {
  const Bytes before = encode_record(LmdbReader(data).root());
  EXPECT_THROW(commit([](Edit& edit) {
                 append(edit);
                 throw std::runtime_error("no");
               }),
               std::runtime_error);
  EXPECT_EQ(encode_record(LmdbReader(data).root()), before);
  EXPECT_EQ(stored_records(), 0U);
}

TEST_F(Edits, WhatWasSpilledBeforeAFailureIsCollected) {
  {
    Edit edit(data, LmdbReader(data).root(), collector);
    append(edit);
    edit.spill(0);
  }
  EXPECT_TRUE(LmdbReader(data).root().live.log.empty());
  EXPECT_EQ(stored_records(), 1U);
  EXPECT_FALSE(commit([](Edit&) {}).has_garbage);
  EXPECT_EQ(stored_records(), 0U);
}

TEST_F(Edits, AValueStaysWhileACheckpointOrACopyHoldsIt) {
  commit(append);
  commit(checkpoint);
  commit(append);
  commit(forget_log);
  EXPECT_EQ(stored_records(), 1U);
  const Root copied = commit([](Edit& edit) {
    edit.root.checkpoints = {};
    edit.pinned = SerialSet::everything();
  });
  EXPECT_TRUE(copied.has_garbage);
  EXPECT_EQ(stored_records(), 1U);
  EXPECT_FALSE(commit([](Edit&) {}).has_garbage);
  EXPECT_EQ(stored_records(), 0U);
}

TEST_F(Edits, MuchGarbageGoesOverSeveralCommits) {
  commit([](Edit& edit) {
    for (int i = 0; i < 600; ++i) append(edit);
  });
  EXPECT_TRUE(commit(forget_log).has_garbage);
  EXPECT_GT(stored_records(), 300U);
  commit([](Edit&) {});
  EXPECT_FALSE(commit([](Edit&) {}).has_garbage);
  EXPECT_EQ(stored_records(), 0U);
}

TEST_F(Edits, TheRootDoesNotGrowAfterCheckpointsHaveLeftManyGaps) {
  for (int gap = 0; gap < 20; ++gap) {
    const Version before = commit(append).live;
    commit(append);
    commit(checkpoint);
    commit([&](Edit& edit) { edit.root.live = before; });
  }
  const size_t ranges = commit(append).live.log.ranges.size();
  EXPECT_EQ(ranges, 21U);
  commit(append);
  EXPECT_EQ(commit(append).live.log.ranges.size(), ranges);
}

TEST_F(Edits, ARootOfAnEarlierCommitIsDamage) {
  Root stale = commit(append);
  stale.next_serial += 1;
  Transaction transaction(data.path());
  transaction.put({}, encode_record(stale));
  transaction.commit();
  EXPECT_THROW(newest_root(LmdbReader(data)), CorruptError);
}

}  // namespace replaydb::test
