#include "codec/tile_encoder.h"

#include <gtest/gtest.h>

#include "support/random_bytes.h"
#include "support/tile_stream.h"

namespace replaydb::test {

TEST(TileEncoders, ChooseTheCodecThatPays) {
  Random random(9);
  Bytes flat = random_bytes(random, 500);
  flat.resize(4096);
  Bytes flash = flat;
  std::fill(flash.begin() + 1000, flash.end(), std::byte{200});
  const Bytes scene = noisy_slope(random, 4096, 64, 4);
  Bytes darker = scene;
  for (std::byte& byte : darker) byte = static_cast<std::byte>(static_cast<int>(byte) - random.below(2));
  const auto codecs_of = [](const std::vector<Bytes>& frames) {
    TileStream stream({.width = 64});
    std::vector<Codec> codecs;
    for (const Bytes& frame : frames) {
      EXPECT_EQ(stream.round_trip(frame), frame);
      codecs.push_back(stream.last_codec());
    }
    return codecs;
  };
  EXPECT_EQ(codecs_of({flat, with_changes(random, flat, 3), flash, random_bytes(random, 4096)}),
            (std::vector{Codec::lz4, Codec::patch, Codec::lz4_of_xor, Codec::raw}));
  EXPECT_EQ(codecs_of({scene, darker, noisy_slope(random, 4096, 64, 4)}),
            (std::vector{Codec::picture, Codec::picture_with_key, Codec::picture}));
}

TEST(TileEncoders, HalveFloatsThatHoldBfloat16UnlessLz4DoesBetter) {
  Random random(13);
  const auto codec_for = [](const Bytes& frame) {
    TileStream stream({});
    EXPECT_EQ(stream.round_trip(frame), frame);
    return stream.last_codec();
  };
  for (const size_t values : {131, 1024, 30001}) {
    Bytes floats = random_bytes(random, 4 * values);
    for (size_t i = 0; i < values; ++i) floats[4 * i] = floats[4 * i + 1] = std::byte{0};
    EXPECT_EQ(codec_for(floats), Codec::bfloat16);
    floats[4 * values - 4] = std::byte{1};
    EXPECT_NE(codec_for(floats), Codec::bfloat16);
    std::fill(floats.begin() + std::ssize(floats) / 8, floats.end(), std::byte{0});
    EXPECT_EQ(codec_for(floats), Codec::lz4);
  }
}

TEST(TileEncoders, NoticeThatNoiseHasBecomeAPicture) {
  Random random(10);
  TileStream stream({.width = 64});
  stream.round_trip(random_bytes(random, 4096));
  ASSERT_EQ(stream.last_codec(), Codec::raw);
  for (int frame = 0; frame < 32; ++frame) stream.round_trip(noisy_slope(random, 4096, 64, 3));
  EXPECT_EQ(stream.last_codec(), Codec::picture);
}

}  // namespace replaydb::test
