#include <gtest/gtest.h>

#include "fuzz/remote_messages.h"

namespace replaydb::test {

TEST(Shards, RefuseADrawRequestWhoseArgumentsALocalCallWouldRefuse) {
  const fuzz::DrawMessages messages;
  const auto accepts = [&](void (*change)(Request&)) {
    DrawRequest sent = messages.request_of(0);
    change(sent.request);
    return messages.deliver_request(encode_record(sent));
  };
  EXPECT_TRUE(accepts([](Request& request) { request.n = 0; }));
  EXPECT_FALSE(accepts([](Request& request) { request.n = -1; }));
  EXPECT_FALSE(accepts([](Request& request) { request.length = 0; }));
  EXPECT_FALSE(accepts([](Request& request) { request.n_step = 0; }));
  EXPECT_FALSE(accepts([](Request& request) { request.gamma = NAN; }));
  EXPECT_FALSE(accepts([](Request& request) { request.beta = -1; }));
}

}  // namespace replaydb::test
