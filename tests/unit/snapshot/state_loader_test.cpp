#include "snapshot/state_loader.h"

#include <fcntl.h>

#include "api/handle.h"
#include "lmdb/directory.h"
#include "support/noise_steps.h"
#include "support/with_directory.h"

namespace replaydb::test {

// A store of about 50 segments, which makes a dozen blocks in a checked build.
class StateLoaders : public WithDirectory {
 protected:
  static constexpr int64_t kSteps = 200;

  StateLoaders() { add(kSteps); }

  void add(int64_t steps) {
    for (const int64_t end = added + steps; added < end; ++added) add_noise(writer, added);
    writer.flush();
  }

  [[nodiscard]] StateLoader open(uint64_t table_bytes = 0) const {
    return {path, {.table_bytes = table_bytes, .locks = &locks}};
  }

  // Right after opening with room for all, only those that came from the index are not in RAM.
  static size_t count_from_index(const StateLoader& loader) {
    return std::ranges::count_if(loader.state()->table.blocks(),
                                 [](const BlockRef& block) { return block->resident() == nullptr; });
  }
  static size_t count_closed(const StateLoader& loader) {
    return std::ranges::count_if(loader.state()->table.blocks(), &TableBlock::closed);
  }

  // Where blocks end depends on the timing of commits, so no fixed size would do.
  [[nodiscard]] uint64_t room_for_one_closed_block() const {
    const StateLoader loader = open();
    uint64_t largest = 0;
    for (const BlockRef& block : loader.state()->table.blocks())
      largest = std::max<uint64_t>(largest, block->closed() ? block->summary().list_bytes : 0);
    return loader.table_budget().used_bytes + largest;
  }

  void expect_all_from_index() const {
    const StateLoader loader = open(kMiB);
    EXPECT_GE(count_closed(loader), 5U);
    EXPECT_EQ(count_from_index(loader), count_closed(loader));
    for (const BlockRef& block : loader.state()->table.blocks()) {
      std::ignore = loader.state()->table.open(*block);
      EXPECT_EQ(block->place().readable(), block->closed());
    }
  }

  void expect_right_reads() const {
    const Store store = Store::open(path, {.memory = kLeastMemory, .mode = Mode::read});
    const Batch all = store.slice(0, INT64_MAX, 1);
    ASSERT_EQ(all.ids.size(), static_cast<size_t>(kSteps));
    EXPECT_EQ(times_in(all).front(), added - kSteps);
    EXPECT_TRUE(noise_matches(all));
    EXPECT_EQ(times_in(store.get(all.ids.as<int64_t>())), times_in(all));
    EXPECT_TRUE(noise_matches(store.sample(100, {.n_step = 5, .gamma = 1})));
    EXPECT_EQ(store.stats().episodes, static_cast<uint64_t>(kSteps / 10 + (added % 10 == 0 ? 0 : 1)));
    connection_of(store)->snapshots.refresh(Snapshots::Freshness::newest);
  }

  Store writer = Store::open(path, {.capacity = kSteps, .memory = kLeastMemory});
  int64_t added = 0;
  Locks locks{path, Locks::Access::inspect};
  File index{path / kIndexFile, O_RDWR};
};

TEST_F(StateLoaders, AStateStaysAsItIsAndSharesItsBlocksWithTheNext) {
  StateLoader loader = open();
  const StateRef before = loader.state();
  EXPECT_FALSE(loader.refresh());
  add(20);
  EXPECT_TRUE(loader.refresh());
  EXPECT_EQ(before->version().end_seq, 200U);
  EXPECT_EQ(loader.state()->version().end_seq, 220U);
  const auto is_shared = [&](const BlockRef& block) {
    return std::ranges::count(before->table.blocks(), block) > 0;
  };
  EXPECT_GE(std::ranges::count_if(loader.state()->table.blocks(), is_shared), 5);
}

TEST_F(StateLoaders, CommitsThatMergeSegmentsCauseNoReload) {
  StateLoader loader = open();
  for (int commit = 0; commit < 30; ++commit) {
    add(1);
    loader.refresh();
  }
  EXPECT_LT(loader.state()->table.segments(), 75U);
  EXPECT_EQ(loader.state()->reloads, 0U);
}

TEST_F(StateLoaders, OnlyAsManyBlocksStayInRamAsTheAllowanceTakes) {
  const uint64_t room = room_for_one_closed_block();
  const StateLoader loader = open(room);
  const uint64_t open_blocks = loader.table_budget().used_bytes;
  for (const BlockRef& block : loader.state()->table.blocks())
    EXPECT_EQ(loader.state()->table.open(*block)->segments().size(), block->summary().segments());
  EXPECT_GT(loader.table_budget().used_bytes, open_blocks);
  EXPECT_LE(loader.table_budget().used_bytes, room);
  EXPECT_GT(count_from_index(loader), 0U);
}

TEST_F(StateLoaders, TheBlocksThatStayInRamDoNotDependOnTheOrderOfReads) {
  const auto kept_after_reading = [&](bool is_newest_first) {
    const StateLoader loader = open(room_for_one_closed_block());
    const SegmentTable& table = loader.state()->table;
    std::vector<BlockRef> order = table.blocks();
    if (is_newest_first) std::ranges::reverse(order);
    for (const BlockRef& block : order) std::ignore = table.open(*block);
    std::string kept;
    for (const BlockRef& block : table.blocks()) kept += block->resident() != nullptr ? 'x' : '.';
    return kept;
  };
  EXPECT_EQ(kept_after_reading(false), kept_after_reading(true));
}

TEST_F(StateLoaders, ABlockThatWasEvictedMakesItsSnapshotStale) {
  const StateLoader loader(path, {.table_bytes = 0});
  add(kSteps + 20);
  const SegmentTable& table = loader.state()->table;
  EXPECT_THROW(std::ignore = table.open(*table.blocks()[1]), StaleSnapshot);
}

TEST_F(StateLoaders, AReadThatOutlastsACloseTakesTheNextWritersClearForNoFault) {
  const auto reading = connection_of(writer);
  {
    const Locks other(path, Locks::Access::write);
    const CommitLock keeps_the_slot_in_the_root(other, 1);
    writer.close();
  }
  Store::open(path, {}).clear();
  reading->snapshots.refresh(Snapshots::Freshness::newest);
  EXPECT_EQ(reading->snapshots.current()->size(), 0U);
}

TEST_F(StateLoaders, TheIndexLevelsOffAsTheRingWraps) {
  add(2 * kSteps);
  const uint64_t bytes = index.size() - kTableBlocksAt;
  add(8 * kSteps);
  EXPECT_LE(index.size() - kTableBlocksAt, 2 * bytes);
  expect_all_from_index();
  expect_right_reads();
}

TEST_F(StateLoaders, ARestoreFindsItsBlocksInTheIndex) {
  writer.checkpoint();
  writer.clear();
  StateLoader loader = open(kMiB);
  for (int64_t t = 0; t < 100; ++t) add_noise(writer, t);
  writer.flush();
  writer.restore();
  loader.refresh();
  EXPECT_GE(count_from_index(loader), 5U);
  expect_right_reads();
}

TEST_F(StateLoaders, AGarbledIndexIsReadPastAndMended) {
  Random random(3);
  for (int round = 0; round < 12; ++round) {
    const uint64_t at =
        round == 0 ? kTableHeaderAt : kTableBlocksAt + random.below(index.size() - kTableBlocksAt);
    round % 4 == 3 ? index.truncate(at) : index.write(at, random_bytes(random, round == 0 ? 8 : 300));
    expect_right_reads();
  }
  index.write(kTableBlocksAt, Bytes(index.size() - kTableBlocksAt));
  expect_right_reads();
  expect_all_from_index();
}

TEST_F(StateLoaders, ABlockThatAReadFindsGarbledIsWrittenAgain) {
  StateLoader loader = open();
  const SegmentTable& table = loader.state()->table;
  const TableBlock& block = *table.blocks()[2];
  index.write(block.place().offset, Bytes(16));
  EXPECT_EQ(table.read_segment(block, Lookup::seq, block.summary().first_seq), nullptr);
  EXPECT_EQ(table.open(block)->segments().front()->first_seq, block.summary().first_seq);
  loader.refresh();
  EXPECT_NE(table.read_segment(block, Lookup::seq, block.summary().first_seq), nullptr);
}

TEST_F(StateLoaders, AStaleIndexIsBroughtUpToDate) {
  const Bytes stale = index.read(0, index.size());
  add(kSteps / 2);
  index.write(0, stale);
  expect_right_reads();
  expect_all_from_index();
}

TEST_F(StateLoaders, AnIndexOfAnotherDataFileIsReplaced) {
  writer.checkpoint("early");
  add(kSteps / 2);
  writer.close();
  const Store reader = Store::open(path, {.memory = kLeastMemory, .mode = Mode::read});
  const Bytes of_old_file = index.read(0, index.size());
  EXPECT_TRUE(noise_matches(reader.slice(0, kSteps, 1)));
  compact(path);
  EXPECT_TRUE(TableFile(path).read_list(TableFile(path).read_header()).empty());
  EXPECT_TRUE(noise_matches(reader.slice(kSteps - 1, 0, -1)));
  index.write(0, of_old_file);  // as release 0.1 would leave it
  expect_right_reads();
  expect_all_from_index();
  const Store early = Store::open(path, {.memory = kLeastMemory, .mode = Mode::read, .checkpoint = "early"});
  EXPECT_TRUE(noise_matches(early.slice(0, kSteps, 1)));
}

TEST_F(StateLoaders, EvictingUnderACheckpointListsNoBlockTwice) {
  writer.checkpoint();
  for (int commit = 0; commit < kSteps / 2; ++commit) add(1);
  const auto listed = TableFile(path).read_list(TableFile(path).read_header());
  ASSERT_GE(listed.size(), 10U);
  for (size_t i = 1; i < listed.size(); ++i) EXPECT_FALSE(listed[i - 1].summary.overlaps(listed[i].summary));
}

TEST_F(StateLoaders, AnIndexThatIsMadeLaterIsTakenUp) {
  std::filesystem::remove(index.path());
  StateLoader loader = open();
  EXPECT_FALSE(loader.state()->table.blocks()[2]->place().readable());
  Store::open(path, {}).close();
  loader.refresh();
  EXPECT_TRUE(loader.state()->table.blocks()[2]->place().readable());
}

TEST_F(StateLoaders, ASegmentThatTheIndexMisplacesIsNoDamage) {
  const StateLoader loader = open();
  const TableBlock& block = *loader.state()->table.blocks()[2];
  const auto right = loader.state()->table.open(block);
  std::vector<SegmentRef> misplaced;
  for (const uint64_t shift : {kPageBytes, 1024 * kMiB}) {
    misplaced.clear();
    for (const SegmentRef& segment : right->segments())
      misplaced.push_back(std::make_shared<const Segment>(*segment, segment->file_offset + shift));
    index.write(block.place().offset, TableFile::encode_block(block.summary(), SegmentList(misplaced)));
    expect_right_reads();
  }
  EXPECT_EQ(open().state()->table.by_serial(block.summary().first_serial)->file_offset,
            right->segments()[0]->file_offset);
}

TEST_F(StateLoaders, WithoutAnIndexOrItsLockTheStoreReadsRight) {
  ASSERT_TRUE(locks.try_lock_table());
  index.truncate(0);
  expect_right_reads();
  EXPECT_LE(index.size(), kTableBlocksAt);
  std::filesystem::remove(index.path());
  expect_right_reads();
}

TEST_F(StateLoaders, ASnapshotKeepsItsWriteBuffersAsTheyWere) {
  add_noise(writer, added++);
  const auto store = connection_of(writer);
  const SnapshotRef snapshot = store->readers.snapshot();
  add_noise(writer, added++);
  writer.clear();
  Rows rows(store->snapshots.cache());
  rows.use(snapshot.get());
  const RowRef last = rows.at(snapshot->end_seq() - 1);
  EXPECT_EQ(snapshot->uncommitted_steps(), 1U);
  EXPECT_TRUE(rows.header(last).is_first);
  EXPECT_FALSE(rows.next(last, rows.header(last)));
  EXPECT_EQ(store->readers.snapshot()->size(), 0U);
}

}  // namespace replaydb::test
