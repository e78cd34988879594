// The reads of a dataset through the C++ interface, where the sanitizers see their buffers.
#include <set>

#include "replaydb/replaydb.h"
#include "support/random_bytes.h"
#include "support/with_directory.h"

namespace replaydb::test {

using Reading = WithDirectory;

TEST_F(Reading, ResizesRandomShapesAsTheDeclarationDoes) {
  constexpr std::array kDTypes = {DType::uint8, DType::int8, DType::uint16, DType::int32};
  Random random(3);
  const auto side = [&](uint64_t most) { return static_cast<int64_t>(1 + random.below(most)); };
  for (size_t round = 0; round < 24; ++round) {
    const int64_t height = 4 + side(60);
    const int64_t width = 32 + side(300);
    const Shape shape =
        std::array{Shape{height, width}, Shape{height, width, 3}, Shape{2, height, width}}[round % 3];
    const std::array size = {side(70), side(300)};
    const DType dtype = kDTypes[round % kDTypes.size()];
    const Store whole = Store::open(root / fmt::format("whole{}", round), {.capacity = 9});
    const Store declared = Store::open(root / fmt::format("declared{}", round),
                                       {.capacity = 9, .fields = {{.name = "camera", .resize = size}}});
    const Bytes pixels = random_bytes(random, 4 * height * width * 3);
    for (const Store& store : {whole, declared})
      store.add({{.name = "camera", .dtype = dtype, .data = pixels.data(), .shape = shape}});
    const Array found = whole.sample(1, {.resize = {{"camera", size}}})["camera"];
    const Array wanted = declared.sample(1)["camera"];
    ASSERT_EQ(found.shape, wanted.shape);
    ASSERT_EQ(std::memcmp(found.data.get(), wanted.data.get(), wanted.bytes()), 0) << round;
  }
}

TEST_F(Reading, KeepsAPlainJpegPlainAtEveryScale) {
  const Store store =
      Store::open(root / "store", {.capacity = 9, .fields = {{.name = "camera", .jpeg = 90}}});
  const Shape shape = {64, 96, 3};
  const std::vector<uint8_t> grey(size_t{64} * 96 * 3, 100);
  store.add({Value::array("camera", grey.data(), shape)});
  for (const int64_t side : {7, 8, 16, 30, 33, 100}) {
    const Array found = store.slice(0, 1, 1, {}, {}, {.resize = {{"camera", {side, side}}}})["camera"];
    EXPECT_EQ(std::ranges::count(found.as<uint8_t>(), 100), side * side * 3);
  }
}

TEST_F(Reading, GivesRanksTheStepsOfAMixWithoutShares) {
  const Store empty = Store::open(root / "empty", {.capacity = 9});
  const Store store = Store::open(root / "store", {.capacity = 5000});
  for (int64_t t = 0; t < 5000; ++t) store.add({Value::scalar("t", t)});
  const View late = store.view({.where = {{"t", Operator::greater_equal, {int64_t{1000}}}}});
  EXPECT_EQ(late.slice(0, 1)["t"].as<int64_t>()[0], 1000);
  const Sampler mixed = mix({{"empty", empty}, {"late", late}}, Shares::none);
  const Array newest = mixed.sample(3, {.last = 3, .replace = false})["t"];
  EXPECT_TRUE(std::ranges::is_permutation(newest.as<int64_t>(), std::array{4997, 4998, 4999}));
  EXPECT_NEAR(mixed.field_stats({}, {.quantiles = {0.25}})[0].quantiles.number(0), 2000, 4);
  std::set<int64_t> seen;
  EpochOptions options;
  options.steps.seed = 1;
  for (options.world_size = 3; options.rank < options.world_size; ++options.rank) {
    Epoch epoch = mixed.epoch(100, options);
    EXPECT_EQ(epoch.size(), 14);
    while (const auto batch = epoch.next()) {
      for (const int64_t t : (*batch)["t"].as<int64_t>()) EXPECT_TRUE(seen.insert(t).second);
    }
  }
  EXPECT_EQ(seen.size(), 4000);
}

}  // namespace replaydb::test
