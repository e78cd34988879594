#include "codec/jpeg.h"

#include <gtest/gtest.h>

#include "support/random_bytes.h"

namespace replaydb::test {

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
    decoder.decode(file, band, 1, out.data());
    for (size_t at = 0; at < out.size(); ++at)
      ASSERT_NEAR(static_cast<int>(out[at]), static_cast<int>(pixels[at]), 6) << round;
    EXPECT_THROW(decoder.decode(file.first(file.size() - 3), band, 1, out.data()), CorruptError);
    EXPECT_THROW(decoder.measure(file.first(random.below(100))), CorruptError);
    const Bytes noise = random_bytes(random, band.bytes());
    EXPECT_EQ(decoder.measure(encoder.encode(noise.data(), band, 100)).bytes(), band.bytes());
  }
}

}  // namespace replaydb::test
