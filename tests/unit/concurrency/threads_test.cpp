#include <atomic>
#include <thread>

#include "base/thread_pool.h"
#include "replaydb/maintenance.h"
#include "support/random_bytes.h"
#include "support/stacked_steps.h"
#include "support/with_directory.h"

namespace replaydb::test {

using Threads = WithDirectory;

TEST_F(Threads, DrawsShareTheCacheThatTheyFill) {
  {
    const Store writer = Store::open(path, {.capacity = 2000, .memory = 1 << 20});
    for (int64_t t = 0; t < 2000; ++t) add_step(writer, t % 4 * 10'000 + t / 4, t % 4);
  }
  const Store store = Store::open(path, {.memory = 1 << 20, .mode = Mode::read, .threads = 3});
  const auto draw = [&] {
    for (int round = 0; round < 3; ++round) {
      EXPECT_TRUE(frames_match(store.sample(100, {.n_step = 3})));
      EXPECT_EQ(store.sample_sequences(40, 4).ids.size(), 160U);
    }
  };
  const std::jthread other(draw);
  draw();
}

TEST_F(Threads, MergeEncodesSeveralStreamsAtOnce) {
  {
    const Store writer = Store::open(path, {.capacity = 2000});
    for (int64_t t = 0; t < 600; ++t) add_step(writer, t % 3 * 10'000 + t / 3, t % 3);
  }
  merge({path}, root / "merged", {.fields = {{.name = "obs", .dtype = DType::uint16}}});
  merge({path}, root / "video", {.fields = {{.name = "obs", .video = 75}}});
  for (const char* name : {"merged", "video"}) {
    const VerifyResult result = verify(root / name);
    EXPECT_TRUE(result.problems.empty());
    EXPECT_EQ(result.steps_checked, 600U);
  }
}

TEST_F(Threads, AddSampleUpdateAndCheckpointAtOnce) {
  const Store store = Store::open(
      path,
      {.capacity = 400, .memory = 4 << 20, .priority_alpha = 0.5, .commit_interval = 0.005, .threads = 3});
  add_step(store, 0);
  store.flush();
  const Store follower = Store::open(path, {.mode = Mode::read, .priority_alpha = 0.5});
  std::atomic<int> adding = 2;
  {
    std::vector<std::jthread> threads;
    const auto repeat = [&](auto body) {
      threads.emplace_back([&adding, body]() mutable {
        do body();
        while (adding > 0);
      });
    };
    for (const int64_t stream : {1, 2}) {
      threads.emplace_back([&, stream] {
        for (int64_t t = 0; t < 300; ++t) add_step(store, stream * 10'000 + t, stream);
        --adding;
      });
    }
    repeat([&] {
      const Batch batch = store.sample(64);
      EXPECT_TRUE(frames_match(batch));
      store.update_priorities(batch.ids.as<int64_t>(), std::array{2.0});
    });
    repeat([&] { EXPECT_TRUE(frames_match(follower.sample(4, {.n_step = 2}))); });
    repeat([&] {
      const uint64_t saved = store.checkpoint().steps;
      EXPECT_LE(saved, store.stats().steps);
    });
    repeat([batches = store.batches(4)]() mutable { EXPECT_TRUE(frames_match(batches.next())); });
  }
  EXPECT_EQ(store.stats().added, 601U);
}

TEST_F(Threads, UpdateDropAndChooseAtOnce) {
  const Store store =
      Store::open(path, {.capacity = 300, .priority_alpha = 0.5, .commit_interval = 0.005, .threads = 2});
  for (int64_t t = 0; t < 100; ++t) add_step(store, t);
  const View view = store.view({.where = {{"reward", Operator::in, {1.0}}}});
  std::atomic<bool> adding = true;
  std::vector<std::jthread> threads;
  const auto repeat = [&](auto body) {
    threads.emplace_back([&adding, body] {
      do body();
      while (adding);
    });
  };
  repeat([&] {
    const Batch batch = store.sample(1);
    const float reward = batch["t"].as<int64_t>()[0] % 2 == 0 ? 1 : 2;
    store.update(batch.ids.as<int64_t>(), std::array{Value::scalar("reward", reward)});
  });
  for (int drawer = 0; drawer < 2; ++drawer) {
    repeat([&] {
      const Batch batch = view.sample(16);
      EXPECT_TRUE(frames_match(batch));
      EXPECT_EQ(std::ranges::count(batch["reward"].as<float>(), 1.0F), 16);
    });
  }
  repeat([&] {
    for (Epoch epoch = view.epoch(64); const auto batch = epoch.next();) EXPECT_TRUE(frames_match(*batch));
  });
  for (int64_t t = 100; t < 500; ++t) {
    add_step(store, t);
    if (t % 100 == 99) {
      EXPECT_EQ(store.drop_episodes(store.episodes({.numbers = std::vector<int64_t>{-1}})), 10U);
    }
  }
  adding = false;
}

TEST_F(Threads, ClearingAndClosingBesideOtherHandlesAndCallers) {
  const Store store = Store::open(path, {.capacity = 100, .commit_interval = 0.001});
  const Store other = Store::open(path, {.commit_interval = 0.001});
  std::jthread user([&] {
    const auto use = [&] {
      for (int64_t t = 0;; ++t) {
        add_step(other, t);
        const Batch all = other.slice(0, 4);
        EXPECT_TRUE(all.ids.size() == 0 || frames_match(all));
      }
    };
    EXPECT_THROW(use(), std::invalid_argument);
  });
  for (int round = 0; round < 10; ++round) {
    store.wait(3);
    store.clear();
  }
  other.close();
  user.join();
  EXPECT_TRUE(verify(path, {.full = true}).problems.empty());
}

TEST_F(Threads, APoolRunsEachTaskOnceAlsoAfterAFailure) {
  ThreadPool pool;
  Random random(10);
  for (int round = 0; round < 300; ++round) {
    std::vector<int> runs(1 + random.below(40));
    const size_t workers = 1 + random.below(4);
    const auto failing = [](size_t, size_t) { throw std::runtime_error("no"); };
    EXPECT_THROW(pool.run(runs.size(), workers, failing), std::runtime_error);
    pool.run(runs.size(), workers, [&](size_t task, size_t) { ++runs[task]; });
    ASSERT_EQ(runs, std::vector(runs.size(), 1));
  }
}

TEST_F(Threads, StepsThatOutrunTheDiskAllArrive) {
  constexpr int64_t kSteps = 400;
  constexpr int64_t kBytes = 100'000;
  Random random(11);
  const Bytes noise = random_bytes(random, kSteps * kBytes);
  const Shape shape = {kSteps, kBytes};
  const Store store = Store::open(path, {.capacity = kSteps});
  store.extend(std::array{Value::array("obs", reinterpret_cast<const uint8_t*>(noise.data()), shape)});
  store.close();
  const Batch all = Store::open(path, {.mode = Mode::read}).slice(0, kSteps, 1);
  ASSERT_EQ(all["obs"].bytes(), noise.size());
  EXPECT_EQ(std::memcmp(all["obs"].data.get(), noise.data(), noise.size()), 0);
}

}  // namespace replaydb::test
