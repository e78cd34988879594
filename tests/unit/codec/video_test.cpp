#include <gtest/gtest.h>

#include "support/random_bytes.h"
#include "support/video_stream.h"

namespace replaydb::test {
namespace {

// Half of the bands have sides that every scale divides.
Band any_band(Random& random) {
  const size_t unit = random.below(2) == 0 ? 1 : 8;
  return {unit * (1 + random.below(96 / unit)), unit * (1 + random.below(96 / unit)),
          random.below(2) * 2 + 1};
}

Bytes as_key(ByteSpan pixels, Band band, int quality, size_t shrink) {
  VideoStream alone(band, quality);
  alone.add(pixels);
  return alone.read(0, shrink);
}

Bytes block_of(const Bytes& pixels, const BlockGrid& grid, size_t index) {
  Bytes block;
  for (size_t row = 0; row < grid[index].rows; ++row) {
    const auto part =
        std::span(pixels).subspan(grid[index].offset + row * grid.band.row_bytes(), grid[index].row_bytes);
    block.insert(block.end(), part.begin(), part.end());
  }
  return block;
}

int largest_error(const Bytes& a, const Bytes& b) {
  int largest = 0;
  for (size_t at = 0; at < a.size(); ++at)
    largest = std::max(largest, std::abs(static_cast<int>(a[at]) - static_cast<int>(b[at])));
  return largest;
}

}  // namespace

// JPEG fills the blocks at the edges in its own way, so only whole blocks equal those of a key.
TEST(Videos, HaveEachBlockCodedAnewOrFromTheKeyWithinTheLimitAtEveryScale) {
  Random random(5);
  size_t kept = 0;
  size_t coded = 0;
  for (int round = 0; round < 120; ++round) {
    const Band band = any_band(random);
    const auto quality = static_cast<int>(1 + random.below(100));
    const BlockGrid grid(band);
    const size_t shrink = band.rows % 8 == 0 && band.width % 8 == 0 ? size_t{2} << random.below(3) : 1;
    const BlockGrid small(band.shrunk(shrink), kBlockSide / shrink);
    VideoStream video(band, quality);
    Bytes pixels = noisy_slope(random, band.bytes(), band.row_bytes(), random.below(5));
    for (size_t frame = 0, key = 0; frame < 6; ++frame, pixels = with_changes(random, pixels, 1)) {
      video.add(pixels);
      if (video.first_codec(frame) == Codec::video_key) {
        key = frame;
        continue;
      }
      const std::array found = {video.read(frame), video.read(frame, shrink)};
      const std::array old = {video.read(key), video.read(key, shrink)};
      const std::array anew = {as_key(pixels, band, quality, 1), as_key(pixels, band, quality, shrink)};
      for (size_t i = 0; i < grid.size(); ++i) {
        const auto equals = [&](const auto& other) {
          return block_of(found[0], grid, i) == block_of(other[0], grid, i) &&
                 block_of(found[1], small, i) == block_of(other[1], small, i);
        };
        const int error = largest_error(block_of(found[0], grid, i), block_of(pixels, grid, i));
        if (equals(old) && error <= 48) {
          ++kept;
        } else if (block_of(pixels, grid, i).size() == kBlockSide * kBlockSide * band.channels) {
          ++coded;
          ASSERT_TRUE(equals(anew)) << round << " " << frame << " " << i;
        }
      }
    }
  }
  EXPECT_GT(kept, 1000U);
  EXPECT_GT(coded, 100U);
}

TEST(Videos, AreTheSameIfTheirKeysHaveNoRoomForPixels) {
  Random random(6);
  const Band band{400, 600, 3};
  VideoStream roomy(band, 75);
  VideoStream cramped(band, 75, 16 * kMiB);
  Bytes pixels = noisy_slope(random, band.bytes(), band.row_bytes(), 2);
  for (int frame = 0; frame < 5; ++frame, pixels = with_changes(random, pixels, 9)) {
    roomy.add(pixels);
    cramped.add(pixels);
  }
  EXPECT_EQ(cramped.first_codec(4), Codec::video_delta);
  EXPECT_TRUE(roomy.heap() == cramped.heap());
}

TEST(Videos, ThrowIfADeltaDoesNotFitItsKey) {
  Random random(7);
  constexpr size_t kBitmap = sizeof(KeyLink) + sizeof(VideoHeader);
  for (size_t at = 0; at <= kBitmap; ++at) {
    VideoStream video({64, 64, 3}, 75);
    Bytes pixels = noisy_slope(random, video.band().bytes(), video.band().row_bytes(), 0);
    video.add(pixels);
    pixels[0] = std::byte{255};
    video.add(pixels);
    ASSERT_EQ(video.first_codec(1), Codec::video_delta);
    video.change_payload(1, [&](Bytes& payload) { payload[at] ^= std::byte{2}; });
    EXPECT_THROW(video.read(1), CorruptError) << at;
  }
}

}  // namespace replaydb::test
