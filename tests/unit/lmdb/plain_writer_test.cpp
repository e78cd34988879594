#include <fcntl.h>

#include "lmdb/audit.h"
#include "lmdb/plain_writer.h"
#include "lmdb/transaction.h"
#include "repair/mending.h"
#include "support.h"

namespace replaydb::test {

using LmdbFile = WithDirectory;

// Enough values for three levels. The last few counts leave one node over for a page of its own.
TEST_F(LmdbFile, LmdbGoesOnWithOneThatWasWrittenWithoutIt) {
  for (const uint64_t count : {1, 2, 3, 407, 408, 409, 410, 411, 412, 1000}) {
    const File data(root / std::to_string(count), O_RDWR | O_CREAT);
    const auto value = [](uint64_t serial) {
      return Bytes(serial % 50 == 7 ? 9000 : 2000, static_cast<std::byte>(serial));
    };
    PlainWriter writer(data.path());
    for (uint64_t serial = count; serial-- > 0;) writer.put({Kind::state, serial}, value(serial));
    writer.finish();
    check_pages(LmdbReader(data));

    Transaction transaction(data.path());
    transaction.put({Kind::log, 1}, value(1));
    for (uint64_t serial = 1; serial < count; serial += 2) transaction.erase({Kind::state, serial});
    transaction.commit();
    const LmdbReader reader(data);
    check_pages(reader);
    for (uint64_t serial = 0; serial < count; ++serial)
      ASSERT_EQ(reader.find({Kind::state, serial}),
                serial % 2 == 0 ? std::optional(value(serial)) : std::nullopt);
  }
}

TEST(Mending, PutsOneWrongByteRightAndGuessesAtNoMore) {
  const Bytes sound = encode_record(Root{.store_id = 7});
  for (size_t at = 0; at < sound.size(); at += 9) {
    Bytes damaged = sound;
    damaged[at] ^= std::byte{0x5a};
    EXPECT_TRUE(Mender().mend(damaged));
    EXPECT_EQ(damaged, sound);
  }
  Bytes damaged = sound;
  damaged[3] ^= std::byte{1};
  damaged[30] ^= std::byte{1};
  EXPECT_FALSE(Mender().mend(damaged));
}

}  // namespace replaydb::test
