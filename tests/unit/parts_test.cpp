#include <fcntl.h>

#include <map>
#include <set>

#include "base/pages.h"
#include "base/random.h"
#include "format/segment_format.h"
#include "lmdb/audit.h"
#include "lmdb/transaction.h"
#include "schema/dtype.h"
#include "support.h"
#include "table/key_index.h"
#include "table/seq_map.h"

namespace replaydb::test {

using Parts = WithDirectory;

TEST(Units, ReadsQuantitiesAsPeopleTypeThem) {
  EXPECT_EQ(parse_size("10GB"), 10'000'000'000U);
  EXPECT_EQ(parse_size("10 GiB"), 10ULL << 30);
  EXPECT_EQ(parse_size("512m"), 512U << 20);
  for (const char* million : {"1e6", "1M", "1_000_000", "1,000,000", "1000k"})
    EXPECT_EQ(parse_count(million), 1'000'000U);
  EXPECT_EQ(parse_duration("1h30m"), 5400);
  for (const char* bad : {"", "1,5", "-1", "nan", "1.5", "12 apples", "1e30"})
    EXPECT_THROW(parse_count(bad), std::invalid_argument) << bad;
}

TEST(Lookups, AgreeWithTheStandardSearch) {
  Random random(12);
  for (int round = 0; round < 200; ++round) {
    std::vector<uint64_t> keys = {random.below(1000)};
    for (uint64_t more = random.below(40); more > 0; --more)
      keys.push_back(keys.back() + random.below(1 + random.below(100)));
    const SeqMap map(keys);
    for (uint64_t key = keys.front(); key < keys.back() + 100; ++key) {
      const size_t expected = std::ranges::upper_bound(keys, key) - keys.begin() - 1;
      ASSERT_EQ(map.find(key), expected);
      ASSERT_EQ(last_not_above(keys, key, random.below(100)), expected);
    }
  }
}

TEST(Half, EveryFiniteValueSurvivesWidening) {
  for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
    Half half;
    half.bits = bits;
    if ((bits & 0x7c00) != 0x7c00) {
      ASSERT_EQ(Half(static_cast<double>(half)).bits, bits);
    }
  }
  EXPECT_EQ(static_cast<double>(Half(2049.0)), 2048);
  EXPECT_EQ(static_cast<double>(Half(2051.0)), 2052);
}

TEST(SerialSets, AgreeWithAPlainSet) {
  Random random(2);
  SerialSet set;
  std::set<uint64_t> model;
  for (int round = 0; round < 500; ++round) {
    const uint64_t begin = random.below(100);
    const uint64_t end = begin + random.below(12);
    const bool adding = random.below(2) == 0;
    adding ? set.add(SerialSet::between(begin, end))
           : void(set = set.without(SerialSet::between(begin, end)));
    for (uint64_t serial = begin; serial < end; ++serial)
      adding ? void(model.insert(serial)) : void(model.erase(serial));
    ASSERT_TRUE(set.sound());
    for (uint64_t serial = 0; serial < 120; ++serial) ASSERT_EQ(set.contains(serial), model.contains(serial));
  }
}

TEST_F(Parts, SnapshotsReadWhatLmdbWrote) {
  Random random(3);
  std::map<RecordKey, Bytes> model;
  for (int round = 0; round < 12; ++round) {
    Transaction transaction(path);
    for (int i = 0; i < 300; ++i) {
      const RecordKey key{Kind::log, random.below(2000)};
      if (model.erase(key) > 0) {
        transaction.erase(key);
      } else {
        transaction.put(
            key, model[key] = random_bytes(random, 1 + random.below(random.below(8) == 0 ? 6000 : 600)));
      }
    }
    transaction.commit();
    const File file(path, O_RDONLY);
    const LmdbReader reader(file);
    check_pages(reader);
    const uint64_t begin = random.below(1000);
    std::map<RecordKey, Bytes> found;
    reader.scan(Kind::log, SerialSet::between(begin, begin + 700), [&](const Stored& value) {
      found[value.key] = reader.read(value);
      return true;
    });
    ASSERT_TRUE(found == decltype(model)(model.lower_bound({Kind::log, begin}),
                                         model.lower_bound({Kind::log, begin + 700})));
  }
}

TEST(Pools, AReturnedLoanIsLentAgainWithoutItsDiscardedTail) {
  const PagePool pool(kMiB, Pages::Use::handle);
  auto loan = pool.lend(3 * kPageBytes);
  std::memset(loan.get(), 7, 3 * kPageBytes);
  discard_tail(loan.get(), kPageBytes + 1, 3 * kPageBytes);
  loan.reset();
  EXPECT_EQ(pool.idle_bytes(), 3 * kPageBytes);
  loan = pool.lend(3 * kPageBytes);
  EXPECT_EQ(pool.idle_bytes(), 0U);
  EXPECT_EQ(loan.get()[2 * kPageBytes - 1], std::byte{7});
  EXPECT_EQ(loan.get()[2 * kPageBytes], std::byte{0});
}

TEST(SegmentEntries, SpansMustCoverTheHeap) {
  SegmentEntry entry;
  entry.row_bytes = sizeof(RowHeader);
  entry.heap_bytes = 100;
  entry.heap = {{1000, 1100, 900, 0}};
  EXPECT_TRUE(entry.sound());
  entry.heap[0].end = 1050;
  EXPECT_FALSE(entry.sound());
}

}  // namespace replaydb::test
