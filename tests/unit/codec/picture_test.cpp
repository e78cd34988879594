#include "codec/picture.h"

#include <gtest/gtest.h>

#include "support/random_bytes.h"

namespace replaydb::test {

PictureShape any_shape(Random& random) {
  PictureShape shape{
      .width = static_cast<uint16_t>(1 + random.below(random.below(8) == 0 ? UINT16_MAX : 100)),
      .channels = static_cast<uint8_t>(1 + random.below(4)),
      .item_bytes = static_cast<uint8_t>(1 + random.below(2)),
      .channels_first = static_cast<uint8_t>(random.below(2))};
  shape.less_green = shape.channels >= 3 ? random.below(2) : 0;
  return shape;
}

TEST(Pictures, OfAnyShapeComeBackAndHaveTheSameCodeOnEveryCpu) {
  Random random(20);
  Picture picture;
  Picture key;
  Picture decoded;
  uint64_t digest = 0;
  for (int round = 0; round < 1000; ++round) {
    const PictureShape shape = any_shape(random);
    const size_t size = (1 + random.below(round % 50 == 0 ? 15000 : 700)) * shape.pixel_bytes();
    const Bytes raw = any_picture(random, size, shape.width * shape.pixel_bytes());
    key.split(with_changes(random, raw, random.below(50)), shape);
    const Picture* against = round % 2 == 0 ? &key : nullptr;
    picture.split(raw, shape);
    Bytes code(2 * size + 400);
    code.resize(picture.encode(against, code).value_or(0));
    code.shrink_to_fit();
    digest = hash64(code, digest);
    Bytes out(size);
    ASSERT_FALSE(decoded.decode(ByteSpan(code).first(code.size() / 2), size, against)) << round;
    ASSERT_TRUE(decoded.decode(code, size, against, {out.data()})) << round;
    decoded.join({out.data()});
    ASSERT_EQ(out, raw) << round;
    code = Bytes(code.size() - 1);
    ASSERT_FALSE(picture.encode(against, code));
  }
  EXPECT_EQ(digest, 12151129766463368460U);
}

TEST(Pictures, RefuseAKeyOfAnotherShapeOrSize) {
  Random random(21);
  const Bytes raw = noisy_slope(random, 4096, 64, 1);
  Picture picture;
  picture.split(raw, {.width = 64});
  Bytes code(raw.size());
  code.resize(picture.encode(&picture, code).value_or(0));
  Picture key;
  const auto decodes_with = [&](size_t size, uint16_t width) {
    key.split(ByteSpan(raw).first(size), {.width = width});
    return picture.decode(code, raw.size(), &key);
  };
  EXPECT_TRUE(decodes_with(4096, 64));
  EXPECT_FALSE(decodes_with(2048, 64));
  EXPECT_FALSE(decodes_with(4096, 32));
}

}  // namespace replaydb::test
