#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "base/waiting.h"
#include "concurrency/history.h"
#include "support/noise_steps.h"
#include "support/seeded_scheduler.h"
#include "support/stacked_steps.h"
#include "support/with_directory.h"

namespace replaydb::test {
namespace {

// Runs threads that call two writing handles and a reading handle at random, and checks each result against
// the History. A step's priority is `t` + 1 at first and `t` + 1.5 once it is updated, so a priority that
// lands on the wrong step is noticed.
class RandomCallers {
 public:
  RandomCallers(Path path, uint64_t seed) : path_(std::move(path)), seed_(seed) {
    for (size_t i = 0; i < handles_.size(); ++i) handles_[i] = open(i);
  }

  void run() {
    std::vector<std::thread> threads;
    threads.reserve(kThreads);
    for (int thread = 0; thread < kThreads; ++thread)
      threads.push_back(start_thread("a caller", [this, thread] { call_at_random(thread); }));
    for (std::thread& thread : threads) join_thread(thread);
    for (const auto& handle : handles_) close(*handle);
    check_what_is_stored();
  }

 private:
  static constexpr int kThreads = 4;
  static constexpr int kCalls = 24;
  static constexpr size_t kCapacity = 24;
  static constexpr size_t kReadingHandle = 2;

  struct Opened {
    Store store;
    int number;
    bool closing = false;
  };
  using Call = History::Call;

  std::shared_ptr<Opened> open(size_t which) {
    Options options{
        .capacity = kCapacity, .memory = kLeastMemory, .seed = seed_, .priority_alpha = 1, .priority_eps = 0};
    options.mode = which == kReadingHandle ? Mode::read : Mode::append;
    options.commit_interval = seed_ % 2 == 0 ? 0.003 : 1000;
    options.shared = seed_ % 3 == 0;
    options.threads = 1;
    Store store = Store::open(path_, options);
    return std::make_shared<Opened>(Opened{std::move(store), openings_++});
  }

  void call_at_random(int thread) {
    Random random(Random::derive(seed_, thread));
    int64_t t = int64_t{1000} * thread;
    for (int call = 0; call < kCalls; ++call) {
      const uint64_t kind = random.below(40);
      const size_t which = kind >= 26 ? random.below(3) : random.below(8) == 0 ? random.below(2) : thread % 2;
      const auto held = handles_[which];
      Opened& handle = *held;
      try {
        if (kind < 13) {
          for (uint64_t steps = 1 + random.below(5); steps > 0; --steps) add(handle, thread, t++);
        } else if (kind < 17) {
          flush(handle);
        } else if (kind < 21) {
          update_priorities(handle, random);
        } else if (kind < 23) {
          checkpoint(handle, fmt::format("{}-{}", thread, call));
        } else if (kind < 26) {
          replace(handle, random);
        } else if (kind < 27) {
          reopen(which, random);
        } else if (kind < 28) {
          prefetch(handle);
        } else if (kind < 35) {
          draw(handle, random);
        } else {
          read_all(handle.store, handle.number);
        }
      } catch (const std::exception& error) {
        const bool is_closed = handle.closing && std::string_view(error.what()).ends_with("is closed");
        EXPECT_TRUE(is_closed) << "a call of kind " << kind << ": " << error.what();
      }
    }
  }

  void add(const Opened& handle, int thread, int64_t t) {
    History::Step& step = history_.steps[t] = {history_.begin(), thread, handle.number};
    try {
      add_noise(handle.store, t, {.stream = thread, .priorities = std::array{static_cast<double>(t + 1)}});
    } catch (...) {
      history_.steps.erase(t);
      throw;
    }
    history_.end(step.add);
  }

  void flush(const Opened& handle) {
    Call call = history_.begin();
    handle.store.flush();
    history_.end(call);
    history_.note_flush(call, handle.number);
  }

  void close(Opened& handle) {
    handle.closing = true;
    handle.store.close();
    Call call = history_.begin();
    history_.end(call);
    history_.note_flush(call, handle.number);
  }

  void reopen(size_t which, Random& random) {
    const auto old = handles_[which];
    if (random.below(2) == 0) close(*old);
    auto next = open(which);
    close(*std::exchange(handles_[which], std::move(next)));
  }

  void update_priorities(const Opened& handle, Random& random) {
    Call around = history_.begin();
    const Batch all = read_all(handle.store, handle.number);
    if (all.ids.size() == 0) return;
    const size_t row = all.ids.size() - 1 - random.below(std::min<size_t>(all.ids.size(), 6));
    const int64_t t = times_in(all)[row];
    Call call = history_.begin();
    const size_t applied = handle.store.update_priorities(all.ids.as<int64_t>().subspan(row, 1),
                                                          std::array{static_cast<double>(t) + 1.5});
    history_.end(call);
    if (applied == 1) history_.steps.at(t).update = call;
    // Within a generation, a step that is there before and after was there all along.
    const double priority = handle.store.priorities(all.ids.as<int64_t>().subspan(row, 1))[0];
    history_.end(around);
    if (std::isnan(priority) || history_.overlaps_a_replacement(around)) return;
    EXPECT_EQ(applied, 1U);
    EXPECT_EQ(priority, static_cast<double>(t) + 1.5);
  }

  void checkpoint(const Opened& handle, const std::string& name) {
    Call call = history_.begin();
    handle.store.checkpoint(name);
    // A checkpoint has the steps that any handle had accepted before it, so it counts as a flush of all
    // handles that ended at once.
    Call read = call;
    history_.end(read);
    History flushed = history_;
    flushed.note_flush({call.began, call.began - 1}, -1);
    const Store saved = Store::open(path_, {.memory = kLeastMemory, .mode = Mode::read, .checkpoint = name});
    const History::Steps steps = times_in(saved.slice(0, INT64_MAX, 1, std::vector<std::string>{"t"}));
    EXPECT_TRUE(flushed.explains(steps, read, -1))
        << "checkpoint " << name << " has " << testing::PrintToString(steps);
    history_.note_flush(read, -1);
    checkpoints_.emplace_back(name, steps);
  }

  void replace(const Opened& handle, Random& random) {
    const bool restores = !checkpoints_.empty() && random.below(4) != 0;
    const auto [name, steps] = restores ? checkpoints_[random.below(checkpoints_.size())] : Saved();
    History::Replacement& replacement =
        history_.replacements.emplace_back(History::Replacement{history_.begin(), steps});
    try {
      restores ? void(handle.store.restore(name)) : handle.store.clear();
    } catch (...) {
      // The model treats a failed replacement as a clear before the first step.
      replacement.call = {0, 0};
      replacement.steps.clear();
      throw;
    }
    history_.end(replacement.call);
  }

  void draw(const Opened& handle, Random& random) {
    const bool windows = random.below(3) == 0;
    const Call call = history_.begin();
    try {
      const Batch batch =
          windows ? handle.store.sample_sequences(3, 2)
                  : handle.store.sample(4, {.n_step = 1 + static_cast<int64_t>(random.below(3)), .gamma = 1});
      const History::Steps drawn = times_in(batch);
      EXPECT_TRUE(noise_matches(batch));
      EXPECT_TRUE(history_.allows(drawn, call)) << "a draw gave " << testing::PrintToString(drawn);
      for (size_t i = 0; windows && i < drawn.size(); i += 2) EXPECT_EQ(drawn[i] + 1, drawn[i + 1]);
    } catch (const EmptyError&) {
      EXPECT_TRUE(windows || history_.explains({}, call, handle.number)) << "a draw found no step";
    }
  }

  void prefetch(const Opened& handle) {
    Batches batches = handle.store.batches(1, {.prefetch = 2});
    try {
      for (int round = 0; round < 4; ++round) {
        const Call call = history_.begin();
        const History::Steps drawn = times_in(batches.next());
        EXPECT_TRUE(history_.allows(drawn, call)) << "an iterator gave " << drawn[0];
      }
    } catch (const EmptyError&) {
      return;
    }
  }

  Batch read_all(const Store& store, int number) {
    const Call call = history_.begin();
    Batch all = store.slice(0, INT64_MAX, 1);
    const History::Steps seen = times_in(all);
    EXPECT_TRUE(noise_matches(all));
    EXPECT_TRUE(history_.explains(seen, call, number))
        << "handle " << number << " has " << testing::PrintToString(seen);
    for (size_t i = 0; const double priority : store.priorities(all.ids.as<int64_t>())) {
      const int64_t t = seen[i++];
      EXPECT_TRUE(std::isnan(priority) || std::floor(priority) == static_cast<double>(t + 1))
          << t << " has " << priority;
    }
    return all;
  }

  void check_what_is_stored() {
    const auto last = open(kReadingHandle);
    const Batch all = read_all(last->store, last->number);
    const std::vector<double> priorities = last->store.priorities(all.ids.as<int64_t>());
    for (size_t i = 0; const int64_t t : times_in(all)) {
      const bool is_updated = priorities[i++] == static_cast<double>(t) + 1.5;
      EXPECT_TRUE(is_updated || !history_.follows_every_replacement(history_.steps.at(t).update))
          << t << " lost its update";
    }
    EXPECT_EQ(verify(path_, {.full = true}).problems, std::vector<std::string>());
  }

  using Saved = std::pair<std::string, History::Steps>;

  Path path_;
  uint64_t seed_;
  History history_{kCapacity};
  int openings_ = 0;
  std::array<std::shared_ptr<Opened>, 3> handles_;
  std::vector<Saved> checkpoints_;
};

uint64_t run_schedule(const Path& path, uint64_t seed) {
  SeededScheduler scheduler(seed);
  RandomCallers(path, seed).run();
  std::filesystem::remove_all(path);
  return scheduler.trace();
}

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

}  // namespace

using Schedules = WithDirectory;

// Each seed has a process of its own, so that a crash or a hang also names its seed.
TEST_F(Schedules, EveryOneAgreesWithTheModel) {
  const uint64_t first = setting("REPLAYDB_SEED", 0);
  for (uint64_t seed = first; seed < first + setting("REPLAYDB_SCHEDULES", 60); ++seed) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);  // The alarm ends a hang that the scheduler cannot see.
      EXPECT_NO_THROW(run_schedule(path, seed));
      std::fflush(nullptr);
      _exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0) << "repeat it with REPLAYDB_SEED=" << seed << " REPLAYDB_SCHEDULES=1";
  }
}

TEST_F(Schedules, ASeedRepeatsItsSchedule) {
  const uint64_t trace = run_schedule(path, 6);
  EXPECT_EQ(run_schedule(path, 6), trace);
  EXPECT_NE(run_schedule(path, 12), trace);
}

class StoppedDraw : public WithDirectory, public testing::WithParamInterface<const char*> {};

// The scheduler aborts if any of these calls waits for the draw.
TEST_P(StoppedDraw, HoldsUpNoOtherCallAndEndsWithRightData) {
  SeededScheduler scheduler(0);
  const Options options{.capacity = 60, .memory = kLeastMemory, .priority_alpha = 1, .threads = 1};
  Store store = Store::open(path, options);
  for (int64_t t = 0; t < 60; ++t) add_noise(store, t);
  store.close();
  store = Store::open(path, options);
  bool others_done = false;
  scheduler.hold_at(GetParam(), [&] { return others_done; });
  std::thread drawing = start_thread("a draw", [&] {
    // A draw plans its reads, so another call must read on demand.
    if (std::string_view(GetParam()) == "reading past the cache") {
      EXPECT_TRUE(store.next_episode());
    }
    EXPECT_TRUE(noise_matches(store.sample(200, {.gamma = 1})));
  });
  poll_until([&] { return scheduler.is_holding(); });
  for (int64_t t = 60; t < 200; ++t) {
    add_noise(store, t);
    if (t % 10 == 0) store.flush();
  }
  const Batch batch = store.sample(8, {.gamma = 1});
  EXPECT_TRUE(noise_matches(batch));
  EXPECT_EQ(store.update_priorities(batch.ids.as<int64_t>(), std::array{2.0}), 8U);
  store.checkpoint();
  others_done = true;
  join_thread(drawing);
}

INSTANTIATE_TEST_SUITE_P(At, StoppedDraw,
                         testing::Values("between selecting steps and reading them", "fetching a plan",
                                         "reading past the cache", "loading a region"));

}  // namespace replaydb::test
