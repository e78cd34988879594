#include <gtest/gtest.h>

#include <set>

#include "format/frame_ref.h"
#include "support/random_bytes.h"
#include "support/tile_stream.h"

namespace replaydb::test {

TEST(Tiles, OfEveryCodecComeBackWhateverTheShapeIsTakenFor) {
  Random random(11);
  std::set<Codec> used;
  for (int round = 0; round < 200; ++round) {
    const size_t size = round % 50 == 0 ? kCutBytes : 1 + random.below(6000);
    const auto width = static_cast<uint16_t>(1 + random.below(100));
    TileStream stream({.width = width, .channels = static_cast<uint8_t>(1 + random.below(4))});
    Bytes frame = round % 3 == 0 ? noisy_slope(random, size, width, 3) : any_picture(random, size, width);
    for (int step = 0; step < 6; ++step) {
      ASSERT_EQ(stream.round_trip(frame), frame) << round;
      used.insert(stream.last_codec());
      frame = with_changes(random, frame, random.below(100));
      if (step == 1 && round % 2 == 0)
        for (std::byte& byte : frame) byte = static_cast<std::byte>(static_cast<int>(byte) + 1);
      if (step == 3) std::fill(frame.begin() + std::ssize(frame) / 2, frame.end(), std::byte{9});
    }
  }
  EXPECT_EQ(used, (std::set{Codec::raw, Codec::lz4, Codec::lz4_of_xor, Codec::patch, Codec::picture,
                            Codec::picture_with_key}));
}

TEST(Tiles, WithAnyByteChangedAreDamaged) {
  Random random(12);
  TileStream stream({.width = 32});
  stream.round_trip(noisy_slope(random, 1024, 32, 2));
  ASSERT_EQ(stream.last_codec(), Codec::picture);
  for (size_t at = 0; at < stream.last_tile().size(); ++at) {
    Bytes tile = stream.last_tile();
    tile[at] ^= static_cast<std::byte>(1U << random.below(8));
    EXPECT_THROW(Tile(tile, 0), CorruptError) << at;
  }
  EXPECT_THROW(Tile(stream.last_tile(), 1), CorruptError);
}

}  // namespace replaydb::test
