#include <fcntl.h>

#include <chrono>

#include "lmdb/directory.h"
#include "lmdb/edit.h"
#include "support/stacked_steps.h"
#include "support/with_directory.h"

namespace replaydb::test {

class Formats : public WithDirectory {
 protected:
  Formats() {
    const Store store = Store::open(path, {.capacity = 10});
    add_step(store, 0);
    store.close();
  }

  void as_a_later_release(const std::function<void(Requirements&)>& change) const {
    const File data(path / kDataFile, O_RDONLY);
    GarbageCollector collector;
    Edit edit(data, LmdbReader(data).root(), collector);
    change(edit.root.requirements);
    edit.commit();
  }

  static std::string refusal(const std::function<void()>& call) {
    try {
      call();
    } catch (const FormatError& error) {
      return error.what();
    }
    return "none";
  }

  void expect_no_reading(const std::string& name) const {
    const auto size = std::filesystem::file_size(path / kDataFile);
    const std::vector<std::function<void()>> calls = {
        [&] { Store::open(path, {.mode = Mode::read}); }, [&] { verify(path, {.repair = true}); },
        [&] { compact(path); }, [&] { replaydb::copy(path, root / "copy"); }};
    for (const auto& call : calls) EXPECT_NE(refusal(call).find(name), std::string::npos) << refusal(call);
    EXPECT_EQ(std::filesystem::file_size(path / kDataFile), size);
  }
};

TEST_F(Formats, AFeatureThatReadingNeedsIsNamed) {
  as_a_later_release([](Requirements& requirements) { requirements.to_read = {"teleport"}; });
  expect_no_reading("feature 'teleport'");
}

TEST_F(Formats, AnUnknownCodecIsNamed) {
  as_a_later_release([](Requirements& requirements) { requirements.codecs.push_back({8, "wavelets"}); });
  expect_no_reading("codec 'wavelets'");
}

TEST_F(Formats, AFeatureThatOnlyWritingNeedsLeavesTheStoreReadable) {
  as_a_later_release([](Requirements& requirements) { requirements.to_write = {"teleport"}; });
  const Store store = Store::open(path, {});
  const std::vector<std::function<void()>> calls = {[&] { add_step(store, 1), store.flush(); },
                                                    [&] { store.clear(); }, [&] { compact(path); },
                                                    [&] { replaydb::copy(path, root / "copy"); }};
  for (const auto& call : calls)
    EXPECT_NE(refusal(call).find("'teleport'"), std::string::npos) << refusal(call);
  EXPECT_TRUE(frames_match(store.sample(4)));
}

TEST_F(Formats, SegmentsKnowTheirSchemaAndTimesAndTheRootItsTransaction) {
  const File data(path / kDataFile, O_RDONLY);
  const LmdbReader reader(data);
  const Root stored = reader.root();
  EXPECT_EQ(stored.transaction, reader.metas().newest.transaction);
  const double now =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  std::vector<SegmentEntry> entries;
  reader.scan_segments(stored.live.segments, [&](const SegmentEntry& entry, const LmdbValue&) {
    entries.push_back(entry);
    return true;
  });
  ASSERT_EQ(entries.size(), 1U);
  EXPECT_EQ(entries[0].schema_serial, stored.schema_serial);
  EXPECT_EQ(entries[0].earliest_ticks, entries[0].latest_ticks);
  EXPECT_NEAR(static_cast<double>(entries[0].latest_ticks) / kRowTicksPerSecond, now, 300);
}

}  // namespace replaydb::test
