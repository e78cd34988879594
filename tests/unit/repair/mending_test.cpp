#include "repair/mending.h"

#include <gtest/gtest.h>

#include "format/records.h"

namespace replaydb::test {

TEST(Mending, PutsOneWrongByteRightAndGuessesAtNoMore) {
  const Bytes sound = encode_record(Root{.store_id = 7});
  for (size_t at = 0; at < sound.size(); at += 9) {
    Bytes damaged = sound;
    damaged[at] ^= std::byte{0x5a};
    EXPECT_TRUE(RecordCorrector().mend(damaged));
    EXPECT_EQ(damaged, sound);
  }
  Bytes damaged = sound;
  damaged[3] ^= std::byte{1};
  damaged[30] ^= std::byte{1};
  EXPECT_FALSE(RecordCorrector().mend(damaged));
}

}  // namespace replaydb::test
