#include <fcntl.h>

#include "fetch/shared_cache.h"
#include "support/with_directory.h"

namespace replaydb::test {

class Caches : public WithDirectory {
 protected:
  static constexpr uint32_t kBytes = 64 * kKiB;

  Caches() { file.write(0, Bytes(size_t{10} * kBytes, std::byte{7})); }

  // Its rows lie at a place of their own.
  FileValue& segment(uint64_t serial) {
    return values.emplace_back(Kind::segment, serial, serial * kBytes, kBytes, 0);
  }

  void ask(Cache& from, FileValue& value, uint64_t generation = 1) const {
    value.is_cacheable = true;
    const Cache::ReadGuard guard(from);
    Cache::Admission admission{generation};
    if (Region* region = from.admit(value, Section::rows, file, admission)) from.load(*region, file, kBytes);
  }
  static bool is_loaded(const FileValue& value) {
    const Region* region = value.region(Section::rows);
    return region != nullptr && region->peek(0, kBytes) != nullptr;
  }

  const File file{path, O_RDWR | O_CREAT};
  const std::shared_ptr<Cache> cache = Cache::make();
  std::deque<FileValue> values;
};

TEST_F(Caches, TheOrderOfRequestsDoesNotChangeWhatIsKept) {
  std::array<uint64_t, 5> order = {1, 2, 3, 4, 5};
  do {
    const auto fresh = Cache::make();
    fresh->fit(size_t{2} * kBytes);
    for (const uint64_t serial : order) segment(serial);
    for (int round = 0; round < 2; ++round) {
      for (FileValue& value : values) ask(*fresh, value);
    }
    for (const FileValue& value : values) EXPECT_EQ(is_loaded(value), value.key.serial >= 4);
    EXPECT_EQ(fresh->bytes(), 2 * kBytes);
    values.clear();
    EXPECT_EQ(fresh->bytes(), 0U);
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(Caches, GenerationsGetEqualRoomAndThenStopTakingFromEachOther) {
  cache->fit(size_t{6} * kBytes);
  for (uint64_t serial = 1; serial < 10; ++serial) segment(serial);
  const auto ask_for = [&](uint64_t generation, size_t first, size_t end) {
    for (int round = 0; round < 3; ++round) {
      for (size_t i = first; i < end; ++i) ask(*cache, values[i], generation);
    }
    std::string loaded;
    for (const FileValue& value : values) loaded += is_loaded(value) ? 'x' : '.';
    return loaded;
  };
  EXPECT_EQ(ask_for(3, 5, 9), ".....xxxx");
  EXPECT_EQ(ask_for(2, 1, 5), "..xxx.xxx");
  const std::string settled = ask_for(1, 0, 1);
  EXPECT_TRUE(settled == "x..xx.xxx" || settled == "x.xxx..xx") << settled;
  EXPECT_EQ(ask_for(2, 1, 5), settled);
  EXPECT_EQ(ask_for(3, 5, 9), settled);
}

TEST_F(Caches, ASectionThatCouldNotBeReadIsTriedAgain) {
  cache->fit(kMiB);
  FileValue& beyond_the_file = segment(20);
  ask(*cache, beyond_the_file);
  EXPECT_EQ(cache->bytes(), 0U);
  file.write(size_t{20} * kBytes, Bytes(kBytes));
  ask(*cache, beyond_the_file);
  EXPECT_TRUE(is_loaded(beyond_the_file));
}

TEST_F(Caches, TwoHandlesCountASectionOnce) {
  cache->fit(kMiB);
  ask(*cache, segment(1));
  ask(*cache, segment(1), 2);
  EXPECT_EQ(cache->bytes(), kBytes);
  values.pop_front();
  EXPECT_TRUE(is_loaded(values.front()));
}

TEST_F(Caches, ARegionIsUnmappedOnlyAfterTheReadersThatMaySeeIt) {
  cache->fit(kMiB);
  FileValue& value = segment(1);
  std::optional<Cache::ReadGuard> early(std::in_place, *cache);
  ask(*cache, value);
  const std::byte* row = value.region(Section::rows)->peek(0, 1);
  cache->fit(0);
  const Cache::ReadGuard late(*cache);
  EXPECT_FALSE(is_loaded(value));
  EXPECT_EQ(*row, std::byte{7});
  EXPECT_EQ(cache->bytes(), kBytes);
  early.reset();
  EXPECT_EQ(cache->bytes(), 0U);
}

TEST_F(Caches, ASharedCacheGetsTheLargestBudgetLessWhatAllHandlesTake) {
  SharedCache shared;
  SharedCache::Share small(shared, size_t{3} * kBytes);
  std::optional<SharedCache::Share> large(std::in_place, shared, size_t{8} * kBytes);
  small.fit(kBytes);
  large->fit(kBytes);
  for (uint64_t serial = 1; serial < 10; ++serial) ask(small.cache(), segment(10 - serial));
  EXPECT_EQ(small.cache().bytes(), 6 * kBytes);
  EXPECT_NEAR(static_cast<double>(small.fit(kBytes) + large->fit(kBytes)), 6 * kBytes, 2);
  small.fit(kBytes, 9 * kMiB);
  EXPECT_EQ(small.cache().bytes(), 6 * kBytes);
  large->fit(kBytes, kBytes);
  EXPECT_EQ(small.cache().bytes(), 5 * kBytes);
  large.reset();
  EXPECT_EQ(small.fit(kBytes), 2 * kBytes);
}

}  // namespace replaydb::test
