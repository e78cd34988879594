#include "base/record.h"

#include <gtest/gtest.h>

namespace replaydb::test {

struct OlderRecord {
  int first = 0;
  int kept = 0;
  void fields(auto& io) {
    io(first);
    io.extensions(extension(2, kept));
  }
};

struct LaterRecord {
  int first = 1;
  std::string unknown = "skipped";
  int kept = 2;
  int appended = 3;
  void fields(auto& io) {
    io(first);
    io.extensions(extension(1, unknown), extension(2, kept, appended));
  }
};

TEST(Extensions, ThatAreUnknownAreSkippedAndBlankOnesTakeNoRoom) {
  const auto read = decode_record<OlderRecord>(encode_record(LaterRecord{}), "a record");
  EXPECT_EQ(std::pair(read.first, read.kept), std::pair(1, 2));
  EXPECT_EQ(encode_record(OlderRecord{.first = 5}), encode_record(5));
}

}  // namespace replaydb::test
