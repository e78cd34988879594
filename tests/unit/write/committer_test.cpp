#include "write/committer.h"

#include "api/handle.h"
#include "support/seeded_scheduler.h"
#include "support/stacked_steps.h"
#include "support/with_directory.h"

namespace replaydb::test {

using Action = CommitSchedule::Action;
using State = CommitSchedule::State;
constexpr CommitSchedule::Load kUndrained{.drained = false};

TEST(CommitSchedules, AChangeIsSealedAndDrainedWithinTheInterval) {
  CommitSchedule schedule(10);
  EXPECT_EQ(schedule.next_action(0, {}), Action::wait);
  EXPECT_EQ(schedule.wait_until(), kForever);
  schedule.note_change(1);
  schedule.note_change(5);
  EXPECT_EQ(schedule.next_action(5, {}), Action::wait);
  EXPECT_EQ(schedule.wait_until(), 10);
  EXPECT_EQ(schedule.next_action(10, {}), Action::seal);
  EXPECT_EQ(schedule.next_action(10, kUndrained), Action::commit);
  EXPECT_EQ(schedule.state(), State::draining);
  EXPECT_EQ(schedule.next_action(11, {}), Action::wait);
  EXPECT_EQ(schedule.state(), State::idle);
}

TEST(CommitSchedules, AFlushDuringADrainNeedsASealOfItsOwn) {
  CommitSchedule schedule(kForever);
  const uint64_t first = schedule.request_flush();
  EXPECT_EQ(schedule.next_action(0, {}), Action::seal);
  const uint64_t second = schedule.request_flush();
  EXPECT_EQ(schedule.next_action(0, kUndrained), Action::commit);
  EXPECT_FALSE(schedule.has_flushed(first));
  EXPECT_EQ(schedule.next_action(0, {}), Action::seal);
  EXPECT_TRUE(schedule.has_flushed(first));
  EXPECT_FALSE(schedule.has_flushed(second));
  EXPECT_EQ(schedule.next_action(0, {}), Action::wait);
  EXPECT_TRUE(schedule.has_flushed(second));
}

TEST(CommitSchedules, AfterAFailureOnlyAFlushCutsThePauseShort) {
  CommitSchedule schedule(kForever);
  const uint64_t failed = schedule.request_flush();
  schedule.next_action(0, {});
  schedule.note_failed_commit(0);
  EXPECT_EQ(schedule.next_action(0.5, {.crowded = true, .has_garbage = true}), Action::wait);
  EXPECT_EQ(schedule.state(), State::paused);
  EXPECT_FALSE(schedule.has_flushed(failed));
  CommitSchedule left_alone = schedule;
  EXPECT_EQ(left_alone.next_action(left_alone.wait_until(), {}), Action::seal);
  schedule.request_flush();
  EXPECT_EQ(schedule.next_action(0.6, {}), Action::seal);
  EXPECT_TRUE(schedule.failing());
  schedule.next_action(0.7, {});
  EXPECT_FALSE(schedule.failing());
}

TEST(CommitSchedules, SweepingYieldsToStepsCallersAndCopies) {
  CommitSchedule schedule(kForever);
  EXPECT_EQ(schedule.next_action(0, {.crowded = true, .has_garbage = true}), Action::commit);
  EXPECT_EQ(schedule.next_action(0, {.has_garbage = true, .callers_waiting = true}), Action::wait);
  EXPECT_LT(schedule.wait_until(), 1);
  EXPECT_EQ(schedule.next_action(0, {.has_garbage = true}), Action::sweep);
  schedule.postpone_sweep(0);
  EXPECT_EQ(schedule.next_action(0.1, {.has_garbage = true}), Action::wait);
  schedule.note_failed_sweep(1);
  EXPECT_FALSE(schedule.failing());
  EXPECT_EQ(schedule.next_action(2, {.has_garbage = true}), Action::sweep);
}

class Committers : public WithDirectory {};

TEST_F(Committers, AFailureIsRaisedOnceAndTheWorkIsTriedAgain) {
  const SeededScheduler scheduler(0);
  const Store store = Store::open(path, {.capacity = 100, .commit_interval = 0.5, .busy_timeout = 0.1});
  const auto connection = connection_of(store);
  Writer& writer = connection->writer;
  const auto committed = [&] { return connection->snapshots.committed()->version().steps(); };
  for (int64_t t = 0; t < 3; ++t) add_step(store, t);
  store.flush();
  EXPECT_EQ(committed(), 3U);

  add_step(store, 3);
  const Locks other(path, Locks::Access::write);
  other.lock_commit(kForever);
  EXPECT_THROW(writer.flush_quietly(kForever), BusyError);
  EXPECT_THROW(writer.check_usable(), BusyError);
  EXPECT_NO_THROW(writer.check_usable());
  other.unlock_commit();
  EXPECT_TRUE(poll_until([&] { return committed() == 4; }, 2));

  add_step(store, 4);
  EXPECT_TRUE(poll_until([&] { return committed() == 5; }, 1));
  store.close();
  EXPECT_THROW(writer.check_usable(), std::invalid_argument);
}

}  // namespace replaydb::test
