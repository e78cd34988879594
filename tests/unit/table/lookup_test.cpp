#include <gtest/gtest.h>

#include "base/random.h"
#include "table/key_index.h"
#include "table/seq_map.h"

namespace replaydb::test {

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
      ASSERT_EQ(last_not_above(
                    keys.size(), [&](size_t index) { return keys[index]; }, key, random.below(100)),
                expected);
    }
  }
}

}  // namespace replaydb::test
