#include "replaydb/units.h"

#include <gtest/gtest.h>

namespace replaydb::test {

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

}  // namespace replaydb::test
