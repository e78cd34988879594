// These tests run each fuzz target on a few seeded inputs, so that the targets keep working between fuzzing
// runs.
#include "fuzz/targets.h"

#include <gtest/gtest.h>

namespace replaydb::test {

class FuzzTargets : public testing::TestWithParam<size_t> {};
INSTANTIATE_TEST_SUITE_P(Each, FuzzTargets, testing::Range(size_t{0}, fuzz::all_targets().size()),
                         [](const auto& test) { return fuzz::all_targets()[test.param].name; });

TEST_P(FuzzTargets, FindNoFaultWithSeededInputs) {
  const fuzz::Target target = fuzz::all_targets()[GetParam()];
  const fuzz::Target::Run run = target.prepare();
  // If the unchanged record were refused, no mutation of it would get far either.
  if (target.mutates_a_record) {
    ASSERT_TRUE(run(Bytes(target.least_bytes)));
  }
  Random random(1);
  for (size_t round = 0; round < 6; ++round) {
    const size_t more = target.mutates_a_record ? sizeof(fuzz::RecordMutator::Mutation) : 7 * round;
    EXPECT_NO_THROW(run(random_bytes(random, target.least_bytes + more))) << "round " << round;
  }
}

}  // namespace replaydb::test
