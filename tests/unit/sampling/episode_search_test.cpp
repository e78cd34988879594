#include <gtest/gtest.h>

#include "fuzz/change_records.h"
#include "fuzz/index_records.h"

namespace replaydb::test {

TEST(EpisodeSearches, ReportADropRecordThatMiscountsTheEpisodesAsDamage) {
  const fuzz::ChangeRecords store;
  auto record = store.original<DropRecord>();
  record.starts.clear();
  EXPECT_FALSE(store.use_with(encode_record(record), Kind::drops, true));
}

// A shifted id leads to a row before its own. Several segments are tried, since not all begin an episode.
TEST(EpisodeSearches, EndWhenASegmentsIdsAreShifted) {
  using Index = fuzz::IndexRecords;
  const Index index;
  const auto shift_ids = [](const Bytes& bytes) {
    auto segment = decode_record<Index::PlacedSegment>(bytes, "a segment");
    segment.entry.ids[0].first += 2;
    return encode_record(segment);
  };
  for (size_t nth = 65; nth < 70; ++nth)
    EXPECT_NO_THROW(std::ignore = index.use_with(
                        {.part = Index::Part::segment, .index = nth, .blocks_fit_ram = false}, shift_ids));
}

}  // namespace replaydb::test
