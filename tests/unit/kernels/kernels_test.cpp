#include <gtest/gtest.h>

#include <cmath>

#include "support/random_bytes.h"

namespace replaydb::test {

class EachVariant : public testing::TestWithParam<const Kernels*> {
 protected:
  const Kernels& variant = *GetParam();
  Random random{7};
};
INSTANTIATE_TEST_SUITE_P(Kernels, EachVariant, testing::Values(&portable::kKernels, &kernels()),
                         [](const auto& test) { return test.index == 0 ? "portable" : "best"; });

TEST_P(EachVariant, HashesAsThePortableOneDoes) {
  for (const size_t size : {1, 17, 240, 241, 5000}) {
    const Bytes bytes = random_bytes(random, size);
    EXPECT_EQ(variant.hash64(bytes.data(), size, 7), portable::kKernels.hash64(bytes.data(), size, 7));
    EXPECT_EQ(variant.hash128(bytes.data(), size), portable::kKernels.hash128(bytes.data(), size));
  }
}

template <class T>
void expect_lane_sums(const Kernels& variant, size_t rows, size_t lanes, const auto& value_at) {
  const size_t row_items = lanes + 3;
  std::vector<T> items(rows * row_items);
  for (size_t i = 0; i < items.size(); ++i) items[i] = static_cast<T>(value_at(i));
  const std::vector<double> origins(lanes, 7);
  std::vector<LaneSums> sums(lanes);
  variant.sum_lanes({rows, lanes, row_items, origins.data()}, std::as_bytes(std::span(items)).data(),
                    sizeof(T), sums.data());
  for (size_t lane = 0; lane < lanes; ++lane) {
    LaneSums wanted{0, 0, 0, INFINITY, -INFINITY};
    for (size_t row = 0; row < rows; ++row) {
      const double value = items[row * row_items + lane];
      if (std::isnan(value)) continue;
      wanted = {wanted.count + 1, wanted.sum + (value - 7), wanted.squares + (value - 7) * (value - 7),
                std::min(wanted.min, value), std::max(wanted.max, value)};
    }
    using Five = std::array<double, 5>;
    ASSERT_EQ(std::bit_cast<Five>(sums[lane]), std::bit_cast<Five>(wanted)) << sizeof(T) << " " << lane;
  }
}

TEST_P(EachVariant, SumsEachLaneWithoutItsNans) {
  for (const size_t lanes : {size_t{1}, size_t{37}, Lanes::kMaxLanes}) {
    const auto whole = [&](size_t) { return random.below(65536); };
    const auto real = [&](size_t i) { return i % 5 == 1 ? NAN : random.fraction() * 100 - 50; };
    expect_lane_sums<uint8_t>(variant, 23, lanes, whole);
    expect_lane_sums<uint16_t>(variant, 23, lanes, whole);
    expect_lane_sums<float>(variant, 23, lanes, real);
    expect_lane_sums<double>(variant, 23, lanes, real);
  }
  expect_lane_sums<uint8_t>(variant, Lanes::kMaxRows, 1, [](size_t) { return 255; });
  expect_lane_sums<uint16_t>(variant, Lanes::kMaxRows, 1, [](size_t) { return 65535; });
}

TEST_P(EachVariant, MarksTheBytesThatDiffer) {
  for (size_t size = 1; size < 300; ++size) {
    const Bytes key = random_bytes(random, size);
    const Bytes frame = with_changes(random, key, 4);
    std::vector<uint64_t> bits((size + 63) / 64, UINT64_MAX);
    variant.mark_differences(frame.data(), key.data(), bits.data(), size);
    for (size_t i = 0; i < 64 * bits.size(); ++i)
      ASSERT_EQ((bits[i / 64] >> (i % 64) & 1) != 0, i < size && frame[i] != key[i]) << size << " " << i;
  }
}

TEST_P(EachVariant, ComparesBlocks) {
  for (int round = 0; round < 200; ++round) {
    const size_t rows = 1 + random.below(16);
    const size_t row_bytes = 1 + random.below(150);
    const size_t block_bytes = round % 2 == 0 ? 16 : 48;
    const Bytes a = any_picture(random, rows * row_bytes, row_bytes);
    const Bytes b = any_picture(random, a.size(), row_bytes);
    std::vector<BlockError> wanted((row_bytes + block_bytes - 1) / block_bytes);
    std::vector<BlockError> found = wanted;
    for (size_t at = 0; at < a.size(); ++at) {
      const int difference = static_cast<int>(a[at]) - static_cast<int>(b[at]);
      BlockError& block = wanted[at % row_bytes / block_bytes];
      block = {block.squares + difference * difference, block.sum + difference,
               static_cast<uint16_t>(block.values + 1),
               std::max<uint8_t>(block.largest, std::abs(difference))};
    }
    variant.compare_blocks(a.data(), b.data(), rows, row_bytes, block_bytes, found.data());
    const auto members = [](BlockError block) {
      return std::tuple(block.squares, block.sum, block.values, block.largest);
    };
    ASSERT_TRUE(std::ranges::equal(found, wanted, {}, members, members)) << round;
  }
}

TEST_P(EachVariant, ComparesPlanes) {
  for (int round = 0; round < 50; ++round) {
    const size_t width = 1 + random.below(200);
    const Bytes a = any_picture(random, width * (1 + random.below(100)), width);
    const Bytes b = any_picture(random, a.size(), width);
    PlaneContrast wanted;
    for (size_t here = 0, there = width + 1; there < a.size(); ++here, ++there) {
      const auto minus = [](std::byte x, std::byte y) {
        return static_cast<int64_t>(x) - static_cast<int64_t>(y);
      };
      if (std::abs(minus(a[here], b[here])) <= 4 && std::abs(minus(a[there], b[there])) <= 4) continue;
      const int64_t in_a = minus(a[there], a[here]);
      const int64_t in_b = minus(b[there], b[here]);
      wanted.difference += minus(a[here], b[here]) * minus(a[here], b[here]);
      wanted.unshared_edges += (in_a - in_b) * (in_a - in_b);
      wanted.edges += in_a * in_a + in_b * in_b;
    }
    const PlaneContrast found = variant.compare_planes(a.data(), b.data(), a.size(), width);
    ASSERT_EQ(std::tie(found.difference, found.unshared_edges, found.edges),
              std::tie(wanted.difference, wanted.unshared_edges, wanted.edges));
  }
}

// Each of `outputs` sums has random taps among `inputs`, whose weights add up to `total`.
struct RandomTaps {
  RandomTaps(Random& random, size_t inputs, size_t stride, size_t outputs, uint64_t total)
      : weight_of_each(static_cast<double>(total)) {
    while (starts.size() <= outputs) {
      for (uint64_t left = total, weight = 0; left > 0; left -= weight) {
        weight = 1 + random.below(left);
        taps.push_back({static_cast<uint32_t>(random.below(inputs) * stride), static_cast<float>(weight)});
      }
      starts.push_back(taps.size());
    }
  }
  [[nodiscard]] Taps view() const { return {taps.data(), starts.data(), starts.size() - 1, weight_of_each}; }
  [[nodiscard]] std::span<const Tap> of(size_t i) const {
    return {&taps[starts[i]], starts[i + 1] - starts[i]};
  }

  double weight_of_each;
  std::vector<Tap> taps;
  std::vector<uint32_t> starts = {0};
};

template <class T>
void expect_exact_means(const Kernels& variant, Random& random, uint64_t row_weight, uint64_t item_weight) {
  const size_t height = 1 + random.below(20);
  const size_t width = 1 + random.below(900);
  const RandomTaps rows(random, height, width, 1 + random.below(20), row_weight);
  const RandomTaps items(random, width, 1, 1 + random.below(900), item_weight);
  const Resampling how{rows.view(), items.view(), width};
  std::vector<T> in(height * width);
  for (T& item : in) item = static_cast<T>(random.below(sizeof(T) == 1 ? 256 : 65536));
  std::vector<T> out(how.rows.outputs * how.items.outputs);
  Bytes scratch(kResampledRows * width * sizeof(double));
  variant.resample(how, sizeof(T), nullptr, reinterpret_cast<const std::byte*>(in.data()),
                   reinterpret_cast<std::byte*>(out.data()), scratch.data());
  for (size_t i = 0; i < out.size(); ++i) {
    double sum = 0;
    for (const Tap& row : rows.of(i / how.items.outputs)) {
      for (const Tap& item : items.of(i % how.items.outputs))
        sum += static_cast<double>(row.weight) * item.weight * in[row.index + item.index];
    }
    const double mean = sum / (how.rows.weight * how.items.weight);
    ASSERT_EQ(out[i], static_cast<T>(sizeof(T) <= 2 ? std::nearbyint(mean) : mean))
        << row_weight << " " << item_weight;
  }
}

TEST_P(EachVariant, ResamplesToExactMeans) {
  for (const auto& [rows, items] :
       {std::pair(1, 1), {2, 2}, {6, 3}, {257, 127}, {258, 2}, {1, 32768}, {5000, 5000}}) {
    expect_exact_means<uint8_t>(variant, random, rows, items);
    expect_exact_means<uint16_t>(variant, random, rows, items);
    expect_exact_means<float>(variant, random, rows, items);
    expect_exact_means<double>(variant, random, rows, items);
  }
}

TEST_P(EachVariant, SplitsAndJoinsPlanes) {
  for (int round = 0; round < 300; ++round) {
    const size_t planes = 1 + random.below(6);
    const size_t item = round % 2 == 0 ? 1 : 1 << random.below(5);
    const size_t pixels = 1 + random.below(200);
    const size_t pitch = pixels * item + random.below(40);
    const Bytes image = random_bytes(random, planes * pixels * item);
    Bytes split(planes * pitch);
    variant.split_planes(image.data(), split.data(), pitch, pixels, planes, item);
    for (size_t at = 0; at < image.size(); ++at)
      ASSERT_EQ(split[at / item % planes * pitch + at / item / planes * item + at % item], image[at])
          << round;
    std::vector<const std::byte*> starts(planes);
    for (size_t plane = 0; plane < planes; ++plane) starts[plane] = &split[plane * pitch];
    Bytes joined(image.size());
    variant.join_planes(starts.data(), joined.data(), pixels, planes, item);
    ASSERT_EQ(joined, image);
  }
}

// Each plane has its margin of zeros in front.
struct PlaneCase {
  explicit PlaneCase(Random& random)
      : row(kBlockBytes + random.below(90)),
        blocks(1 + random.below(random.below(8) == 0 ? 200 : 40)),
        margin(row + 1) {
    plane = any_picture(random, margin + blocks * kBlockBytes, row);
    key = with_changes(random, plane, random.below(30));
    for (size_t at = 0; at < key.size(); ++at)
      key[at] ^= static_cast<std::byte>(at % row < row / 2 ? at % row * 29 : 0);
    if (random.below(2) == 0) add_noise_of_every_width(random);
    std::fill_n(plane.begin(), margin, std::byte{0});
    std::fill_n(key.begin(), margin, std::byte{0});
    how = {blocks, row, random.below(2) == 0 ? &key[margin] : nullptr};
  }

  void add_noise_of_every_width(Random& random) {
    for (size_t half = margin; half < plane.size(); half += 16) {
      const uint64_t levels = 1U << random.below(9);
      for (std::byte& byte : std::span(plane).subspan(half, 16))
        byte = static_cast<std::byte>(static_cast<uint64_t>(byte) + random.below(levels) - levels / 2);
    }
  }

  // Decodes a plane one bit at a time, as docs/format.md describes it.
  [[nodiscard]] Bytes decode_slowly(ByteSpan controls, ByteSpan bits) const {
    Bytes out(plane.size());
    size_t bit = 0;
    for (size_t i = 0; i < blocks * kBlockBytes; ++i) {
      const int control = static_cast<int>(controls[i / 32]);
      const int code = control >> (i % 32 < 16 ? 0 : 3) & 7;
      const int width = code == 7 ? 8 : code;
      int residual = -((1 << width) / 2);
      for (int place = 0; place < width; ++place, ++bit)
        residual += (static_cast<int>(bits[bit / 8]) >> (bit % 8) & 1) << place;
      const auto of = [&](const Bytes& bytes, size_t back) {
        return static_cast<int>(bytes[margin + i - back]);
      };
      const int guesses[] = {of(out, row), of(out, row) + of(out, 1) - of(out, row + 1), of(key, 0),
                             of(key, 0) + of(out, row) - of(key, row)};
      out[margin + i] = static_cast<std::byte>(guesses[control >> 6] + residual);
    }
    return out;
  }

  size_t row;
  size_t blocks;
  size_t margin;
  Bytes plane;
  Bytes key;
  Prediction how{};
};

TEST_P(EachVariant, CodesPlanesAsTheFormatSaysAndAsThePortableOneDoes) {
  std::vector<bool> seen(256);
  for (int round = 0; round < 1500; ++round) {
    const PlaneCase made(random);
    const auto encode = [&](const Kernels& with) {
      Bytes code(made.blocks + made.plane.size());
      const std::byte* end = with.encode_plane(made.how, &made.plane[made.margin], code.data(),
                                               &code[made.blocks], std::to_address(code.end()));
      return Bytes(std::as_const(code).data(), end);
    };
    Bytes code = encode(variant);
    ASSERT_EQ(code, encode(portable::kKernels)) << round;
    for (size_t block = 0; block < made.blocks; ++block) seen[static_cast<size_t>(code[block])] = true;
    ASSERT_EQ(made.decode_slowly(code, ByteSpan(code).subspan(made.blocks)), made.plane) << round;
    const size_t size = code.size();
    code.resize(size + 16);
    Bytes out(made.plane.size());
    const auto decode = [&](size_t end) {
      return variant.decode_plane(made.how, code.data(), &code[made.blocks], &code[end], &out[made.margin],
                                  out.data());
    };
    ASSERT_EQ(decode(size), &code[size]);
    ASSERT_EQ(out, made.plane) << round;
    ASSERT_EQ(decode(size - 1), nullptr);
  }
  EXPECT_GT(std::ranges::count(seen, true), 200);
}

TEST_P(EachVariant, DecodesAnyControlsAsTheFormatSays) {
  for (int round = 0; round < 300; ++round) {
    PlaneCase made(random);
    made.how.key = &made.key[made.margin];
    const Bytes controls = random_bytes(random, made.blocks);
    const Bytes bits = random_bytes(random, made.plane.size());
    Bytes out(made.plane.size());
    ASSERT_NE(variant.decode_plane(made.how, controls.data(), bits.data(), &bits[bits.size() - 16],
                                   &out[made.margin], out.data()),
              nullptr);
    ASSERT_EQ(out, made.decode_slowly(controls, bits)) << round;
  }
}

template <class Float>
void check_halves(const Kernels& variant) {
  constexpr size_t kFinite = 0x7c00;
  const auto widen = [&](const std::vector<uint16_t>& halves) {
    std::vector<Float> wide(halves.size());
    variant.widen_halves(std::as_bytes(std::span(halves)).data(), reinterpret_cast<std::byte*>(wide.data()),
                         halves.size(), sizeof(Float));
    return wide;
  };
  const auto narrow = [&](const std::vector<Float>& wide, bool finite) {
    std::vector<uint16_t> halves(wide.size());
    EXPECT_EQ(
        variant.narrow_to_halves(std::as_bytes(std::span(wide)).data(),
                                 reinterpret_cast<std::byte*>(halves.data()), wide.size(), sizeof(Float)),
        finite);
    return halves;
  };
  std::vector<uint16_t> all(1 << 16);
  for (size_t bits = 0; bits < all.size(); ++bits) all[bits] = bits;
  const std::vector<Float> wide = widen(all);
  std::vector<Float> probes;
  std::vector<uint16_t> nearest;
  for (size_t bits = 0; bits < kFinite; ++bits) {
    const int exponent = static_cast<int>(bits >> 10);
    ASSERT_EQ(wide[bits], std::ldexp(bits % 1024 + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25));
    ASSERT_EQ(wide[bits | 0x8000], -wide[bits]);
    if (bits + 1 == kFinite) break;
    const Float tie = (wide[bits] + wide[bits + 1]) / 2;
    probes.insert(probes.end(),
                  {-wide[bits], std::nextafter(tie, Float{0}), tie, std::nextafter(tie, Float{1e6})});
    for (const size_t half : {bits | 0x8000, bits, bits + bits % 2, bits + 1}) nearest.push_back(half);
  }
  EXPECT_EQ(narrow(probes, true), nearest);
  EXPECT_TRUE(std::isinf(wide[kFinite]) && std::isnan(wide[kFinite + 1]));
  for (const size_t count : {1, 16}) {
    EXPECT_EQ(narrow(std::vector<Float>(count, 65519), true).back(), kFinite - 1);
    EXPECT_EQ(narrow(std::vector<Float>(count, 65520), false).back(), kFinite);
    EXPECT_EQ(narrow(std::vector<Float>(count, NAN), true).back(), 0x7e00);
  }
}

TEST_P(EachVariant, RoundsToTheNearestHalfAndBack) {
  check_halves<float>(variant);
  check_halves<double>(variant);
}

TEST_P(EachVariant, TurnsEveryLevelIntoItsFloatAndBack) {
  Bytes levels(777);
  for (size_t i = 0; i < levels.size(); ++i) levels[i] = static_cast<std::byte>(i);
  for (const size_t item : {2, 4, 8}) {
    for (const Levels kind : {Levels::divided, Levels::multiplied, Levels::whole}) {
      Bytes floats(levels.size() * item);
      Bytes expected = floats;
      Bytes back(levels.size());
      variant.levels_to_floats(levels.data(), floats.data(), levels.size(), item, kind);
      portable::kKernels.levels_to_floats(levels.data(), expected.data(), levels.size(), item, kind);
      EXPECT_EQ(floats, expected);
      variant.nearest_levels(floats.data(), back.data(), levels.size(), item, kind);
      EXPECT_EQ(back, levels);
    }
  }
}

}  // namespace replaydb::test
