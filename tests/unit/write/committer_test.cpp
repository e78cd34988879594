#include "write/committer.h"

#include "seeded_scheduler.h"
#include "support.h"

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
  schedule.put_off_sweeping(0);
  EXPECT_EQ(schedule.next_action(0.1, {.has_garbage = true}), Action::wait);
  schedule.note_failed_sweep(1);
  EXPECT_FALSE(schedule.failing());
  EXPECT_EQ(schedule.next_action(2, {.has_garbage = true}), Action::sweep);
}

struct CountedWork : Committer::Work {
  CommitSchedule::Load load() override { return {.drained = committed >= sealed}; }
  void seal() override { sealed = added; }
  void commit() override {
    if (disk_is_full) throw DiskFullError("full");
    ++committed;
  }
  bool sweep() override { return true; }

  int added = 0;
  int sealed = 0;
  int committed = 0;
  bool disk_is_full = false;
};

TEST(Committers, AFailureIsRaisedOnceAndTheWorkIsTriedAgain) {
  const SeededScheduler scheduler(0);
  CountedWork work;
  Committer committer("store", 0.5);
  committer.start(work);
  work.added = 3;
  committer.flush(kForever, Committer::Failure::is_reported);
  EXPECT_EQ(work.committed, 3);

  work.added = 4;
  work.disk_is_full = true;
  EXPECT_THROW(committer.flush(kForever, Committer::Failure::is_kept), DiskFullError);
  EXPECT_THROW(committer.check_usable(), DiskFullError);
  EXPECT_NO_THROW(committer.check_usable());
  work.disk_is_full = false;
  EXPECT_TRUE(poll_until([&] { return !committer.failing(); }, 2));
  EXPECT_EQ(work.committed, 4);

  work.added = 5;
  committer.note_change();
  EXPECT_TRUE(poll_until([&] { return work.committed == 5; }, 1));
  committer.stop();
  EXPECT_THROW(committer.check_usable(), std::invalid_argument);
}

}  // namespace replaydb::test
