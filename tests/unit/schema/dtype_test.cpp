#include "schema/dtype.h"

#include <gtest/gtest.h>

namespace replaydb::test {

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

}  // namespace replaydb::test
