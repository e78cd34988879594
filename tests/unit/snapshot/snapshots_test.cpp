#include <gtest/gtest.h>

#include "api/handle.h"
#include "support/noise_steps.h"
#include "support/with_directory.h"

namespace replaydb::test {

class PinnedReads : public WithDirectory {
 protected:
  static constexpr int64_t kCapacity = 20;

  PinnedReads() { add_commits(kCapacity); }

  void add_commits(int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      add_noise(writer, added++);
      writer.flush();
    }
  }

  // A real read notices a deleted segment only once its pages are reused. This one notices at once.
  static void require_segments(const Snapshot& snapshot) {
    snapshot.each_segment([&](const SegmentRef& segment) {
      if (!LmdbReader(snapshot.file()).locate(segment->key)) throw StaleSnapshot{};
    });
  }

  Store writer = Store::open(path, {.capacity = kCapacity, .memory = kLeastMemory});
  int64_t added = 0;
};

TEST_F(PinnedReads, TheSecondAttemptOutlastsAWriterThatReplacesEveryStep) {
  for (const Store& reader : {writer, Store::open(path, {.mode = Mode::read})}) {
    int attempts = 0;
    connection_of(reader)->readers.read([&](ReadScope& scope) {
      if (++attempts > 2) return;
      add_commits(3 * kCapacity);
      require_segments(scope.snapshot());
    });
    EXPECT_EQ(attempts, 2);
    EXPECT_TRUE(Locks(path, Locks::Access::inspect).pinned_serials().empty());
  }
}

TEST_F(PinnedReads, TheFileLevelsOffBesideAReaderThatNeverGoesOn) {
  bool has_failed = false;
  connection_of(writer)->readers.read([&](ReadScope&) {
    if (!std::exchange(has_failed, true)) throw StaleSnapshot{};
    add_commits(5 * kCapacity);
    const uint64_t level = writer.stats().disk_bytes;
    add_commits(10 * kCapacity);
    EXPECT_LE(writer.stats().disk_bytes, level + level / 10);
  });
}

TEST_F(PinnedReads, AWriterSeesExactlyTheSerialsThatArePinned) {
  const auto locks = [&] { return Locks(path, Locks::Access::inspect); };
  const Locks first = locks();
  const Locks second = locks();
  const Locks third = locks();
  first.pin_serials(0, 1000);
  first.pin_serials(50, 70);
  second.pin_serials(10, 20);
  third.pin_serials(60, 90);
  SerialSet expected = SerialSet::between(10, 20);
  expected.add(SerialSet::between(50, 90));
  EXPECT_EQ(locks().pinned_serials(), expected);
}

}  // namespace replaydb::test
