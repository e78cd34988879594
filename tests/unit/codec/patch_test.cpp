#include "codec/patch.h"

#include <gtest/gtest.h>

#include "codec/tile.h"
#include "support/random_bytes.h"

namespace replaydb::test {

TEST(Patches, GiveTheFrameBackAndNeedAllTheirRoom) {
  Random random(8);
  for (int round = 0; round < 600; ++round) {
    const size_t size = round % 100 == 0 ? kTileBytes : 1 + random.below(round % 3 == 0 ? 12000 : 200);
    const Bytes key = random_bytes(random, size);
    const Bytes frame = with_changes(random, key, random.below(random.below(2) == 0 ? 3 : 60));
    Bytes patch(3 * size);
    const size_t needed = make_patch(frame, key, patch).value_or(SIZE_MAX);
    ASSERT_LE(needed, patch.size());
    ASSERT_EQ(needed == 0, frame == key);
    patch = Bytes(needed);
    ASSERT_EQ(make_patch(frame, key, patch), needed);
    Bytes decoded(size);
    ASSERT_TRUE(apply_patch(patch, key, decoded));
    ASSERT_TRUE(decoded == frame) << round;
    if (needed == 0) continue;
    patch = Bytes(patch.begin(), patch.end() - 1);
    EXPECT_FALSE(apply_patch(patch, key, decoded));
    EXPECT_FALSE(make_patch(frame, key, patch));
  }
}

TEST(Patches, HaveTheBytesThatTheFormatDescribes) {
  const Bytes key(5000);
  Bytes frame = key;
  frame[2] = std::byte{7};
  frame[4] = std::byte{8};
  frame[4999] = std::byte{9};
  std::vector<uint8_t> patch(20);
  patch.resize(make_patch(frame, key, std::as_writable_bytes(std::span(patch))).value_or(0));
  EXPECT_EQ(patch, (std::vector<uint8_t>{0x23, 0, 7, 0, 8, 0xf0, 0xff, 0x31, 0x38, 9}));
  frame.pop_back();
  EXPECT_FALSE(apply_patch(std::as_bytes(std::span(patch)), ByteSpan(key).first(4999), frame));
}

}  // namespace replaydb::test
