#include "format/serial_set.h"

#include <gtest/gtest.h>

#include <set>

#include "base/random.h"

namespace replaydb::test {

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
    ASSERT_TRUE(set.is_valid());
    for (uint64_t serial = 0; serial < 120; ++serial) ASSERT_EQ(set.contains(serial), model.contains(serial));
  }
}

}  // namespace replaydb::test
