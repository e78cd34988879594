#include <atomic>
#include <thread>

#include "support.h"

namespace replaydb::test {

using Threads = WithDirectory;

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

}  // namespace replaydb::test
