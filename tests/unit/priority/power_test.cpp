#include "priority/power.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/random.h"

namespace replaydb::test {

TEST(Powers, StayCloseToTheExactOnes) {
  Random random(6);
  for (int i = 0; i < 20000; ++i) {
    const double base = std::pow(10, 100 * random.fraction() - 50);
    const double exponent = 3 * random.fraction() - 1.5;
    ASSERT_NEAR(power(base, exponent) / std::pow(base, exponent), 1, 2e-6) << base << " " << exponent;
  }
  EXPECT_EQ(power(0, 0.6), 0);
  EXPECT_EQ(power(1, -0.4), 1);
}

}  // namespace replaydb::test
