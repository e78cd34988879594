#include "write/reservation.h"

#include <gtest/gtest.h>

namespace replaydb::test {

TEST(Reservations, EndBeforeTheAddressesOfBlobs) {
  constexpr uint64_t kFirstBlobAddress = uint64_t{1} << 59;
  Root root;
  root.next_address = kFirstBlobAddress - (uint64_t{1} << 36);
  EXPECT_EQ(Reservation().renewed(root).end_address, kFirstBlobAddress);
  EXPECT_THROW(std::ignore = Reservation().renewed(root), Error);
}

}  // namespace replaydb::test
