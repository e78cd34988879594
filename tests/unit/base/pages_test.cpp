#include "base/pages.h"

#include <gtest/gtest.h>

#include "base/bytes.h"

namespace replaydb::test {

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

}  // namespace replaydb::test
