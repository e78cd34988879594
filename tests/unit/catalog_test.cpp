#include "snapshot/catalog.h"

#include <fcntl.h>

#include "api/handle.h"
#include "lmdb/directory.h"
#include "noise_steps.h"

namespace replaydb::test {

// A store of about 50 segments, which makes a dozen pages in a checked build.
class Catalogs : public WithDirectory {
 protected:
  static constexpr int64_t kSteps = 200;

  Catalogs() { add(kSteps); }

  void add(int64_t steps) {
    for (const int64_t end = added + steps; added < end; ++added) add_noise(writer, added);
    writer.flush();
  }

  [[nodiscard]] Catalog open(uint64_t table_bytes = 0) const {
    return {path, {.table_bytes = table_bytes, .locks = &locks}};
  }

  // Right after opening with room for all, only those that came from the index are not in RAM.
  static size_t count_from_index(const Catalog& catalog) {
    return std::ranges::count_if(catalog.state()->table.pages(),
                                 [](const PageRef& page) { return page->resident() == nullptr; });
  }
  static size_t count_closed(const Catalog& catalog) {
    return std::ranges::count_if(catalog.state()->table.pages(), &TablePage::closed);
  }

  void expect_all_from_index() const {
    const Catalog catalog = open(kMiB);
    EXPECT_GE(count_closed(catalog), 5U);
    EXPECT_EQ(count_from_index(catalog), count_closed(catalog));
    for (const PageRef& page : catalog.state()->table.pages()) {
      std::ignore = catalog.state()->table.open(*page);
      EXPECT_EQ(page->place().readable(), page->closed());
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
    Handle::of(store).connection()->contents.refresh(Contents::Freshness::newest);
  }

  Store writer = Store::open(path, {.capacity = kSteps, .memory = kLeastMemory});
  int64_t added = 0;
  Locks locks{path, Locks::Access::inspect};
  File index{path / kIndexFile, O_RDWR};
};

TEST_F(Catalogs, AStateStaysAsItIsAndSharesItsPagesWithTheNext) {
  Catalog catalog = open();
  const StateRef before = catalog.state();
  EXPECT_FALSE(catalog.refresh());
  add(20);
  EXPECT_TRUE(catalog.refresh());
  EXPECT_EQ(before->version().end_seq, 200U);
  EXPECT_EQ(catalog.state()->version().end_seq, 220U);
  const auto is_shared = [&](const PageRef& page) {
    return std::ranges::count(before->table.pages(), page) > 0;
  };
  EXPECT_GE(std::ranges::count_if(catalog.state()->table.pages(), is_shared), 5);
}

TEST_F(Catalogs, CommitsThatMergeSegmentsCauseNoReload) {
  Catalog catalog = open();
  for (int commit = 0; commit < 30; ++commit) {
    add(1);
    catalog.refresh();
  }
  EXPECT_LT(catalog.state()->table.segments(), 75U);
  EXPECT_EQ(catalog.state()->reloads, 0U);
}

TEST_F(Catalogs, OnlyAsManyPagesStayInRamAsTheAllowanceTakes) {
  const Catalog catalog = open(12'000);
  const uint64_t open_pages = catalog.allowance().used_bytes;
  for (const PageRef& page : catalog.state()->table.pages())
    EXPECT_EQ(catalog.state()->table.open(*page)->segments().size(), page->summary().segments());
  EXPECT_GT(catalog.allowance().used_bytes, open_pages);
  EXPECT_LE(catalog.allowance().used_bytes, 12'000U);
  EXPECT_GT(count_from_index(catalog), 0U);
}

TEST_F(Catalogs, APageThatWasEvictedMakesItsViewStale) {
  const Catalog catalog(path, {.table_bytes = 0});
  add(kSteps + 20);
  const SegmentTable& table = catalog.state()->table;
  EXPECT_THROW(std::ignore = table.open(*table.pages()[1]), StaleView);
}

TEST_F(Catalogs, TheIndexLevelsOffAsTheRingWraps) {
  add(2 * kSteps);
  const uint64_t bytes = index.size() - kTablePagesAt;
  add(8 * kSteps);
  EXPECT_LE(index.size() - kTablePagesAt, 2 * bytes);
  expect_all_from_index();
  expect_right_reads();
}

TEST_F(Catalogs, ARestoreFindsItsPagesInTheIndex) {
  writer.checkpoint();
  writer.clear();
  Catalog catalog = open(kMiB);
  for (int64_t t = 0; t < 100; ++t) add_noise(writer, t);
  writer.flush();
  writer.restore();
  catalog.refresh();
  EXPECT_GE(count_from_index(catalog), 5U);
  expect_right_reads();
}

TEST_F(Catalogs, AGarbledIndexIsReadPastAndMended) {
  Random random(3);
  for (int round = 0; round < 12; ++round) {
    const uint64_t at =
        round == 0 ? kTableHeaderAt : kTablePagesAt + random.below(index.size() - kTablePagesAt);
    round % 4 == 3 ? index.truncate(at) : index.write(at, random_bytes(random, round == 0 ? 8 : 300));
    expect_right_reads();
  }
  index.write(kTablePagesAt, Bytes(index.size() - kTablePagesAt));
  expect_right_reads();
  expect_all_from_index();
}

TEST_F(Catalogs, APageThatAReadFindsGarbledIsWrittenAgain) {
  Catalog catalog = open();
  const SegmentTable& table = catalog.state()->table;
  const TablePage& page = *table.pages()[2];
  index.write(page.place().offset, Bytes(16));
  EXPECT_EQ(table.read_segment(page, Lookup::seq, page.summary().first_seq), nullptr);
  EXPECT_EQ(table.open(page)->segments().front()->first_seq, page.summary().first_seq);
  catalog.refresh();
  EXPECT_NE(table.read_segment(page, Lookup::seq, page.summary().first_seq), nullptr);
}

TEST_F(Catalogs, AStaleIndexIsBroughtUpToDate) {
  const Bytes stale = index.read(0, index.size());
  add(kSteps / 2);
  index.write(0, stale);
  expect_right_reads();
  expect_all_from_index();
}

TEST_F(Catalogs, AnIndexOfAnotherDataFileIsReplaced) {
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

TEST_F(Catalogs, EvictingUnderACheckpointListsNoPageTwice) {
  writer.checkpoint();
  for (int commit = 0; commit < kSteps / 2; ++commit) add(1);
  const auto listed = TableFile(path).read_list(TableFile(path).read_header());
  ASSERT_GE(listed.size(), 10U);
  for (size_t i = 1; i < listed.size(); ++i) EXPECT_FALSE(listed[i - 1].summary.overlaps(listed[i].summary));
}

TEST_F(Catalogs, AnIndexThatIsMadeLaterIsTakenUp) {
  std::filesystem::remove(index.path());
  Catalog catalog = open();
  EXPECT_FALSE(catalog.state()->table.pages()[2]->place().readable());
  Store::open(path, {}).close();
  catalog.refresh();
  EXPECT_TRUE(catalog.state()->table.pages()[2]->place().readable());
}

TEST_F(Catalogs, ASegmentThatTheIndexMisplacesIsNoDamage) {
  const Catalog catalog = open();
  const TablePage& page = *catalog.state()->table.pages()[2];
  const auto right = catalog.state()->table.open(page);
  std::vector<SegmentRef> misplaced;
  for (const uint64_t shift : {kPageBytes, 1024 * kMiB}) {
    misplaced.clear();
    for (const SegmentRef& segment : right->segments())
      misplaced.push_back(std::make_shared<const Segment>(*segment, segment->file_offset + shift));
    index.write(page.place().offset, TableFile::encode_page(page.summary(), SegmentList(misplaced)));
    expect_right_reads();
  }
  EXPECT_EQ(open().state()->table.by_serial(page.summary().first_serial)->file_offset,
            right->segments()[0]->file_offset);
}

TEST_F(Catalogs, WithoutAnIndexOrItsLockTheStoreReadsRight) {
  ASSERT_TRUE(locks.try_lock_table());
  index.truncate(0);
  expect_right_reads();
  EXPECT_LE(index.size(), kTablePagesAt);
  std::filesystem::remove(index.path());
  expect_right_reads();
}

TEST_F(Catalogs, AViewKeepsItsDraftsAsTheyWere) {
  add_noise(writer, added++);
  const auto store = Handle::of(writer).connection();
  const ViewRef view = store->readers.view();
  add_noise(writer, added++);
  writer.clear();
  Rows rows(store->cache);
  rows.use(view.get());
  const RowRef last = rows.at(view->end_seq() - 1);
  EXPECT_EQ(view->uncommitted_steps(), 1U);
  EXPECT_TRUE(rows.header(last).is_first);
  EXPECT_FALSE(rows.next(last, rows.header(last)));
  EXPECT_EQ(store->readers.view()->size(), 0U);
}

TEST_F(Catalogs, TheCacheFreesARegionOnlyAfterTheVisitsThatMaySeeIt) {
  Cache cache;
  const Catalog catalog = open(kMiB);
  const SegmentRef segment = catalog.state()->table.open(*catalog.state()->table.pages()[1])->segments()[0];
  ReadBuffer buffer;
  cache.fit(kMiB);
  std::optional<Cache::Visit> early(std::in_place, cache);
  Fetcher fetcher(cache);
  fetcher.use(&catalog.state()->data->file);
  const std::byte* row = fetcher.get(Rows::piece({segment, 0}), buffer);
  cache.fit(0);
  const Cache::Visit late(cache);
  EXPECT_EQ(Cache::peek(*segment, Section::rows, 0, 1), nullptr);
  EXPECT_NO_THROW(Rows::checked({segment, 0}, row));
  EXPECT_GT(cache.bytes(), 0U);
  early.reset();
  EXPECT_EQ(cache.bytes(), 0U);
}

}  // namespace replaydb::test
