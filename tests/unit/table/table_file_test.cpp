#include <gtest/gtest.h>

#include "fuzz/index_records.h"

namespace replaydb::test {

TEST(TableFiles, WithWrongValuesUnderValidChecksumsHarmNoReader) {
  using Index = fuzz::IndexRecords;
  const Index index;
  EXPECT_TRUE(index.use_with({.part = Index::Part::header}, [](const Bytes& bytes) {
    auto header = decode_record<TableFile::Header>(bytes, "the header");
    header.list.bytes = uint64_t{1} << 60;
    return encode_record(header);
  }));
  const auto reads_with = [&](void (*change)(TableFile::Listed&)) {
    return index.use_with({.part = Index::Part::list}, [&](const Bytes& bytes) {
      auto list = decode_record<Index::List>(bytes, "the list");
      change(list[1]);
      return encode_record(list);
    });
  };
  EXPECT_TRUE(reads_with([](TableFile::Listed& block) { block.extent.offset = uint64_t{1} << 40; }));
  EXPECT_NO_THROW(reads_with([](TableFile::Listed& block) { --block.summary.first_seq; }));
  EXPECT_TRUE(index.use_with({.part = Index::Part::segment}, [](const Bytes& bytes) {
    auto segment = decode_record<Index::PlacedSegment>(bytes, "a segment");
    segment.file_offset = UINT64_MAX;
    return encode_record(segment);
  }));
}

}  // namespace replaydb::test
