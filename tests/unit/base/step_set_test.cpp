#include "base/step_set.h"

#include <gtest/gtest.h>

#include <set>

#include "base/random.h"

namespace replaydb::test {

// The members are sparse, in runs and dense, so that chunks change between their two forms, runs and bits.
TEST(StepSets, AgreeWithAPlainSet) {
  constexpr uint64_t kEnd = 4 * StepSet::kChunkSteps;
  Random random(1);
  StepSet set;
  std::set<uint64_t> model;
  for (int round = 0; round < 30; ++round) {
    const uint64_t begin = random.below(kEnd);
    const uint64_t end = std::min(kEnd, begin + random.below(90'000));
    const uint64_t stride = std::array{1, 2, 7, 5000}[random.below(4)];
    std::vector<int64_t> seqs;
    for (uint64_t seq = begin; seq < end; seq += 1 + random.below(stride))
      seqs.push_back(static_cast<int64_t>(seq));
    const StepSet earlier = set;
    const uint64_t earlier_size = model.size();
    if (round % 5 == 3) {
      set.remove(begin, end);
      model.erase(model.lower_bound(begin), model.lower_bound(end));
    } else if (round % 5 == 4) {
      set.remove(seqs);
      for (const int64_t seq : seqs) model.erase(seq);
    } else {
      set.add(seqs);
      model.insert(seqs.begin(), seqs.end());
    }
    ASSERT_EQ(earlier.count(0, UINT64_MAX), earlier_size);
    const std::vector listed(model.begin(), model.end());
    StepSet stored;
    for (uint64_t first = 0; first < kEnd; first += StepSet::kChunkSteps)
      stored.set_bounds(first, set.bounds(first));
    std::vector<uint64_t> runs;
    StepSet::decode(stored.encode()).each_run(begin, kEnd, [&](uint64_t seq, uint64_t run_end) {
      while (seq < run_end) runs.push_back(seq++);
    });
    ASSERT_TRUE(std::equal(runs.begin(), runs.end(), model.lower_bound(begin), model.end())) << round;
    for (uint64_t seq = 0; seq < kEnd + 100;
         seq += seq % 65536 > 65400 || seq % 65536 < 3 ? 1 : 1 + random.below(100)) {
      const uint64_t before = std::ranges::lower_bound(listed, seq) - listed.begin();
      ASSERT_EQ(set.count_before(seq), before) << round;
      ASSERT_EQ(set.contains(seq), model.contains(seq)) << round;
      ASSERT_EQ(model.contains(seq) ? set.nth(before) : set.nth_absent(seq - before), seq) << round;
    }
  }
}

}  // namespace replaydb::test
