#include <set>

#include "codec/frame_ref.h"
#include "codec/jpeg.h"
#include "support.h"
#include "tile_stream.h"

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

TEST(Jpegs, OfOddSizesComeBackNearlyAndDamagedOnesThrow) {
  Random random(13);
  JpegEncoder encoder;
  JpegDecoder decoder;
  for (int round = 0; round < 100; ++round) {
    const Band band{1 + random.below(40), 1 + random.below(40), round % 2 == 0 ? 1U : 3U};
    const Bytes pixels = noisy_slope(random, band.bytes(), band.width * band.channels, 1);
    const ByteSpan file = encoder.encode(pixels.data(), band, 95);
    Bytes out(decoder.measure(file).bytes());
    ASSERT_EQ(out.size(), pixels.size());
    decoder.decode(file, band, out.data());
    for (size_t at = 0; at < out.size(); ++at)
      ASSERT_NEAR(static_cast<int>(out[at]), static_cast<int>(pixels[at]), 6) << round;
    EXPECT_THROW(decoder.decode(file.first(file.size() - 3), band, out.data()), CorruptError);
    EXPECT_THROW(decoder.measure(file.first(random.below(100))), CorruptError);
    const Bytes noise = random_bytes(random, band.bytes());
    EXPECT_EQ(decoder.measure(encoder.encode(noise.data(), band, 100)).bytes(), band.bytes());
  }
}

}  // namespace replaydb::test
