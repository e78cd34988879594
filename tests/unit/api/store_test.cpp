#include <deque>
#include <fstream>

#include "base/random.h"
#include "support/noise_steps.h"
#include "support/stacked_steps.h"
#include "support/with_directory.h"

namespace replaydb::test {

using Stores = WithDirectory;

// A table block has about four segments in a checked build, so the segments that a drop replaces lie in
// closed blocks.
TEST_F(Stores, HandlesFollowDropsThatFreeFrames) {
  const Store store = Store::open(path, {.capacity = 400, .memory = kLeastMemory});
  const Store reader = Store::open(path, {.memory = kLeastMemory, .mode = Mode::read});
  Random random(2);
  for (int64_t t = 0; t < 1500;) {
    const int64_t steps = 10 * static_cast<int64_t>(2 + random.below(9));
    for (const int64_t end = t + steps; t < end; ++t) add_noise(store, t);
    store.flush();
    ASSERT_TRUE(noise_matches(reader.sample(16)));
    const uint64_t before = store.stats().live_bytes;
    const Batch newest = store.slice(10 - steps, INT64_MAX);
    const std::span ids = newest.ids.as<int64_t>();
    ASSERT_EQ(store.drop_episodes(store.episodes({.ids = std::vector(ids.begin(), ids.end())})), steps - 10);
    ASSERT_TRUE(steps < 50 || store.stats().live_bytes < before);
    ASSERT_TRUE(noise_matches(reader.slice(0, INT64_MAX)));
  }
  EXPECT_TRUE(verify(path, {.full = true}).problems.empty());
}

TEST_F(Stores, RandomOperationsAgreeWithAQueue) {
  const Options options{.capacity = 150, .memory = 1 << 20, .seed = 1, .priority_alpha = 0.6};
  Store store = Store::open(path, options);
  Random random(4);
  std::deque<int64_t> model;
  std::deque<int64_t> saved;
  std::array<int64_t, 3> clocks = {0, 1'000'000, 2'000'000};
  store.checkpoint("saved");
  for (int round = 0; round < 120; ++round) {
    for (uint64_t i = random.below(40) + 1; i > 0; --i) {
      const auto stream = static_cast<int64_t>(random.below(3));
      model.push_back(clocks[stream]++);
      add_step(store, model.back(), stream);
      if (model.size() > 150) model.pop_front();
    }
    const Batch batch = store.sample(8, {.n_step = 3});
    ASSERT_TRUE(frames_match(batch));
    ASSERT_EQ(store.update_priorities(batch.ids.as<int64_t>(), std::array{1 + random.fraction()}), 8U);
    ASSERT_TRUE(frames_match(store.sample_sequences(2, 1, {.across_episodes = true})));
    switch (random.below(10)) {
      case 0:
        store.checkpoint("saved"), saved = model;
        break;
      case 1:
        store.restore(), model = saved;
        break;
      case 2:
        store.clear(), model.clear();
        break;
      case 3:
        store.close(), store = Store::open(path, options);
        break;
      default:
        store.flush();
    }
    const Batch all = store.slice(0, INT64_MAX);
    ASSERT_EQ(times_in(all), std::vector(model.begin(), model.end())) << "round " << round;
    ASSERT_TRUE(model.empty() || frames_match(all));
  }
}

TEST_F(Stores, MaintenanceKeepsTheRightSteps) {
  {
    const Store store = Store::open(path, {.capacity = 100});
    for (int64_t t = 0; t < 50; ++t) {
      if (t != 25) add_step(store, t);
    }
    store.checkpoint("all");
  }
  EXPECT_EQ(prune(path, {.shorter_than = 10}).episodes_dropped, 2U);
  compact(path);
  EXPECT_EQ(replaydb::copy(path, root / "copy").steps, 40U);
  EXPECT_EQ(merge({path, root / "copy"}, root / "merged"), 80U);
  EXPECT_TRUE(verify(root / "merged", {.full = true}).problems.empty());
  EXPECT_EQ(info(root / "merged").stats.episodes, 8U);
  EXPECT_TRUE(frames_match(Store::open(root / "merged").sample_sequences(4, 10)));
  EXPECT_EQ(Store::open(root / "copy").restore("all").steps, 49U);
}

TEST_F(Stores, MetadataIsCheckedAndComparedAsJson) {
  const Store store = Store::open(path, {.capacity = 10});
  const std::string compact = R"({"a b":[1.50,"\" ,"],"\u0063":"\u00e9","d":1})";
  store.set_metadata(R"( { "a b": [1.50, "\" ,"], "\u0063": "\u00e9", "d": 1 } )");
  const std::vector<std::string> refused = {
      "",
      "[]",
      "{",
      R"({"a":1 2})",
      R"({"a":1e999})",
      R"({"a":"\)",
      "{\"a\":\"\xff\"}",
      R"({"a":[{"b":1,"\u0062":2}]})",
      std::string("{}\0}", 4),
      R"({"a":)" + std::string(400'000, '[') + std::string(400'000, ']') + "}"};
  for (const std::string& json : refused) EXPECT_THROW(store.set_metadata(json), std::invalid_argument);
  EXPECT_EQ(store.metadata(), compact);

  Store::open(root / "other", {.capacity = 10}).set_metadata(R"({"c":"é","a b":[1.5,"\" ,"]})");
  EXPECT_EQ(merge({path, root / "other"}, root / "merged").metadata_left_out, std::vector<std::string>{"d"});
  EXPECT_EQ(Store::open(root / "merged").metadata(), R"({"a b":[1.50,"\" ,"],"\u0063":"\u00e9"})");
}

TEST_F(Stores, FlippedBytesNeverReachABatch) {
  {
    const Store store = Store::open(path, {.capacity = 100});
    for (int64_t t = 0; t < 60; ++t) add_step(store, t);
  }
  Random random(5);
  std::fstream file(path / "data.mdb", std::ios::in | std::ios::out | std::ios::binary);
  const auto flip = [&](std::streamoff at) {
    file.seekp(at).put(static_cast<char>(~file.seekg(at).peek())).flush();
  };
  int noticed = 0;
  for (int round = 0; round < 300; ++round) {
    const auto at = static_cast<std::streamoff>(random.below(std::filesystem::file_size(path / "data.mdb")));
    flip(at);
    try {
      const Batch all = Store::open(path, {.mode = Mode::read}).slice(0, INT64_MAX);
      ASSERT_TRUE(all.ids.size() == 60 && frames_match(all)) << "byte " << at;
    } catch (const CorruptError&) {
      ++noticed;
    }
    flip(at);
  }
  EXPECT_GT(noticed, 20);
}

TEST_F(Stores, BadInputAddsNothing) {
  const Store store =
      Store::open(path, {.capacity = 10, .fields = {{.name = "x", .shape = Shape{}, .dtype = DType::uint8}}});
  const std::array<int64_t, 3> values = {1, 2, 300};
  const Shape shape = {3};
  EXPECT_THROW(store.extend(std::array{Value::array("x", values.data(), shape)}), SchemaError);
  EXPECT_EQ(store.size(), 0U);
  EXPECT_THROW(store.sample(1), EmptyError);
  EXPECT_THROW(Store::open(path, {.capacity = 11}), SchemaError);
}

}  // namespace replaydb::test
