#include <gtest/gtest.h>

#include "fuzz/remote_messages.h"

namespace replaydb::test {

TEST(DrawReplies, WhoseArraysContradictEachOtherAreRefused) {
  const fuzz::DrawMessages messages;
  const auto accepts = [&](const std::function<void(DrawReply&)>& change) {
    return messages.deliver_reply(0, [&](DrawReply reply) {
      change(reply);
      return encode_record(reply);
    });
  };
  const auto column = [](DrawReply& reply, std::string_view name) -> SentColumn& {
    return *std::ranges::find(reply.columns[0], name, &SentColumn::name);
  };
  EXPECT_TRUE(accepts([](DrawReply&) {}));
  EXPECT_FALSE(accepts([&](DrawReply& reply) { reply.columns[0].push_back(column(reply, "obs")); }));
  EXPECT_FALSE(accepts([](DrawReply& reply) { reply.total_mass = std::numeric_limits<double>::max(); }));
  Bytes huge_ids;
  EXPECT_FALSE(accepts([&](DrawReply& reply) {
    huge_ids.assign(reply.arrays[0]->bytes.size(), std::byte{0x7f});
    reply.arrays[0]->bytes = huge_ids;
  }));
  // A text has no lengths here.
  EXPECT_FALSE(accepts([&](DrawReply& reply) {
    SentArray& values = *column(reply, "t").arrays[0];
    values.dtype = DType::text;
    values.shape.push_back(sizeof(int64_t));
  }));
}

}  // namespace replaydb::test
