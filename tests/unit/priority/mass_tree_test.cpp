#include "priority/mass_tree.h"

#include <cmath>
#include <numeric>

#include "base/bytes.h"
#include "base/random.h"
#include "support/with_directory.h"

namespace replaydb::test {

using MassTrees = WithDirectory;

TEST_F(MassTrees, InMemoryAndOnDiskFindTheSameSteps) {
  for (const uint64_t memory : {uint64_t{0}, kMiB}) {
    MassTree tree(4096, memory, root);
    tree.fill(4000, 4200, 1);  // These seqs wrap around the end of the ring.
    tree.set(4001, 0);
    tree.set(4150, 102);
    tree.settle();
    EXPECT_EQ(tree.total(), 300);
    EXPECT_EQ(tree.least(), 1);
    const std::array fractions = {0.0, 1.5 / 300, 148.5 / 300, 200.0 / 300, 299.5 / 300};
    std::array<int64_t, 5> seqs{};
    std::array<float, 5> masses{};
    tree.find(4000, fractions, seqs, masses);
    EXPECT_EQ(seqs, (std::array<int64_t, 5>{4000, 4002, 4149, 4150, 4199}));
    EXPECT_EQ(masses[3], 102);
  }
}

// Whole masses add up without rounding, so the tree and a running sum must agree on every draw.
void expect_same_as_running_sum(MassTree& tree, uint64_t begin_seq, const std::vector<float>& model,
                                Random& random) {
  tree.settle();
  std::vector<double> ends(model.size());
  std::inclusive_scan(model.begin(), model.end(), ends.begin(), std::plus(), 0.0);
  ASSERT_EQ(tree.total(), ends.back());
  float least = INFINITY;
  for (const float mass : model) least = mass > 0 ? std::min(least, mass) : least;
  EXPECT_EQ(tree.least(), least);
  std::array<double, 100> fractions{};
  for (double& fraction : fractions)
    fraction = (static_cast<double>(random.below(static_cast<uint64_t>(ends.back()))) + 0.5) / ends.back();
  std::array<int64_t, 100> seqs{};
  std::array<float, 100> masses{};
  tree.find(begin_seq, fractions, seqs, masses);
  for (size_t i = 0; i < seqs.size(); ++i) {
    const auto index = std::ranges::upper_bound(ends, fractions[i] * ends.back()) - ends.begin();
    ASSERT_EQ(seqs[i], static_cast<int64_t>(begin_seq) + index);
    ASSERT_EQ(masses[i], model[index]);
  }

  const size_t first = random.below(model.size());
  const MassTree::Range range(tree, begin_seq + first, begin_seq + model.size());
  const double before = ends[first] - model[first];
  ASSERT_EQ(range.total(), ends.back() - before);
  if (range.total() == 0) return;
  least = INFINITY;
  for (const float mass : std::span(model).subspan(first)) least = mass > 0 ? std::min(least, mass) : least;
  EXPECT_EQ(range.least(), least);
  for (double& fraction : fractions)
    fraction =
        (static_cast<double>(random.below(static_cast<uint64_t>(range.total()))) + 0.5) / range.total();
  range.find(fractions, seqs, masses);
  for (size_t i = 0; i < seqs.size(); ++i) {
    const auto index = std::ranges::upper_bound(ends, before + fractions[i] * range.total()) - ends.begin();
    ASSERT_EQ(seqs[i], static_cast<int64_t>(begin_seq) + index);
    ASSERT_EQ(masses[i], model[index]);
  }
}

TEST_F(MassTrees, OfEveryHeightAgreeWithARunningSum) {
  Random random(4);
  for (const uint64_t slots : {1 << 10, 1 << 14, 1 << 17}) {
    for (const uint64_t memory : {uint64_t{0}, kMiB}) {
      MassTree tree(slots, memory, root);
      const uint64_t begin_seq = random.below(3 * slots);
      std::vector<float> model(slots);
      for (const size_t changes : {3, 2000, 50}) {
        for (size_t i = 0; i < changes; ++i) {
          const size_t index = random.below(slots);
          tree.set(begin_seq + index,
                   model[index] = i % 4 == 3 ? 0 : static_cast<float>(1 + random.below(5000)));
        }
        expect_same_as_running_sum(tree, begin_seq, model, random);
      }
    }
  }
}

TEST_F(MassTrees, RoundingNeverLeadsToAStepWithoutMass) {
  Random random(5);
  for (int round = 0; round < 200; ++round) {
    MassTree tree(1 << 14, round % 8 == 0 ? 0 : kMiB, root);
    const uint64_t begin_seq = random.below(1 << 14);
    for (int i = 0; i < 40; ++i)
      tree.set(begin_seq + random.below(600), static_cast<float>(std::exp(60 * random.fraction())));
    tree.settle();
    const std::array fractions = {0.0, 0x1p-53, 1 - 0x1p-52, 1 - 0x1p-53};
    std::array<int64_t, 4> seqs{};
    std::array<float, 4> masses{};
    tree.find(begin_seq, fractions, seqs, masses);
    for (const int64_t seq : seqs) ASSERT_GT(tree.at(seq), 0) << round;
    MassTree::Range(tree, begin_seq + 300, begin_seq + 600).find(fractions, seqs, masses);
    for (const int64_t seq : seqs)
      ASSERT_TRUE(tree.at(seq) > 0 && std::cmp_greater_equal(seq, begin_seq + 300)) << round;
  }
}

}  // namespace replaydb::test
