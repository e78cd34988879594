#include <gtest/gtest.h>

#include "base/random.h"
#include "write/byte_account.h"

namespace replaydb::test {

// This fixture makes segments of ten steps and one page each, and a root that lists them all.
class Eviction : public testing::Test {
 protected:
  void append(uint64_t address, uint64_t needs_from, uint32_t rows = 10) {
    SegmentEntry entry{.serial = root.next_serial += 2,
                       .salt = Random::derive(0, root.next_serial),
                       .first_seq = root.live.end_seq};
    entry.rows = rows;
    entry.row_bytes = 32;
    entry.heap_bytes = 100;
    entry.heap = {{address, address + 100, needs_from, 0}};
    root.live.end_seq += rows;
    root.live.digest ^= entry.salt;
    root.live.segments = SerialSet::between(0, entry.serial + 1);
    segments.push_back(std::make_shared<const Segment>(std::move(entry), 0));
  }

  [[nodiscard]] LiveSegments one_by_one() const {
    LiveSegments live;
    for (const SegmentRef& segment : segments) live.push_back(segment);
    return live;
  }

  [[nodiscard]] SegmentTable in_blocks(Random& random) const {
    const auto table_budget = std::make_shared<TableBudget>(0);
    std::vector<BlockRef> blocks;
    for (auto first = segments.begin(); first != segments.end();) {
      const auto end = first + std::min(static_cast<ptrdiff_t>(1 + random.below(6)), segments.end() - first);
      SegmentSummary summary;
      std::for_each(first, end, [&](const SegmentRef& segment) { summary.append(*segment); });
      blocks.push_back(std::make_shared<const TableBlock>(summary, TableBlock::State::open, table_budget));
      blocks.back()->keep({std::exchange(first, end), end});
    }
    return {blocks, nullptr, 0, nullptr};
  }

  [[nodiscard]] std::vector<size_t> kept(const Root& evicted) const {
    std::vector<size_t> indices;
    uint64_t digest = 0;
    for (size_t i = 0; i < segments.size(); ++i) {
      if (!evicted.live.segments.contains(segments[i]->serial)) continue;
      indices.push_back(i);
      digest ^= segments[i]->salt;
    }
    EXPECT_EQ(digest, evicted.live.digest);
    return indices;
  }

  Root root;
  std::vector<SegmentRef> segments;
};

TEST_F(Eviction, ASegmentGoesWithItsLastStepUnlessItsFramesAreNeeded) {
  for (const uint64_t address : {0, 100, 200}) append(address, address);
  append(300, 299);
  append(400, 400);
  root.capacity = 15;
  one_by_one().evict(root);
  EXPECT_EQ(root.live.begin_seq, 35U);
  EXPECT_EQ(kept(root), (std::vector<size_t>{2, 3, 4}));
}

TEST_F(Eviction, AWritersUncommittedStepsKeepTheirFrames) {
  append(5000, 5000);
  for (const uint64_t address : {0, 100, 200}) append(address, address);
  root.writers.push_back({.heap_floor = 5050, .heap_end = 5100});
  root.capacity = 10;
  one_by_one().evict(root);
  EXPECT_EQ(kept(root), (std::vector<size_t>{0, 3}));
}

TEST_F(Eviction, StepsShareTheirSegmentAndTheFramesThatItBorrows) {
  append(0, 0);
  append(100, 60);
  append(200, 200);
  SegmentBytes bytes(one_by_one());
  EXPECT_EQ(bytes.from(0), 3 * kPageBytes);
  EXPECT_EQ(bytes.from(10), 2 * kPageBytes + 40);
  EXPECT_EQ(bytes.from(15), kPageBytes + (kPageBytes + 40) / 2);
  EXPECT_EQ(bytes.from(30), 0U);
}

TEST_F(Eviction, MaxDiskSparesTheNewestStep) {
  for (const uint64_t address : {0, 100, 200}) append(address, address);
  EXPECT_EQ(SegmentBytes(one_by_one()).first_within(1, 0, newest_step({}, root.live)), 29U);
}

TEST_F(Eviction, OnlyTheBlockOfTheNewOldestStepIsRead) {
  const auto table_budget = std::make_shared<TableBudget>(0);
  std::vector<BlockRef> blocks;
  for (uint64_t block = 0; block < 5; ++block) {
    SegmentSummary summary;
    for (const uint64_t address : {200 * block, 200 * block + 100}) {
      append(address, address);
      summary.append(*segments.back());
    }
    blocks.push_back(std::make_shared<const TableBlock>(summary, TableBlock::State::closed, table_budget));
  }
  blocks[2]->keep({segments[4], segments[5]});
  const SegmentTable table(blocks, std::make_shared<const DataFile>(), 0,
                           nullptr);  // Reading any other block throws.
  root.capacity = 45;
  LiveSegments(table).evict(root);
  EXPECT_EQ(kept(root), (std::vector<size_t>{5, 6, 7, 8, 9}));
}

TEST_F(Eviction, BlocksChangeNoResult) {
  Random random(5);
  for (int round = 0; round < 300; ++round) {
    root = {};
    segments.clear();
    std::array<uint64_t, 2> addresses = {1000, 1'000'000};
    for (uint64_t count = 1 + random.below(40); count > 0; --count) {
      uint64_t& address = addresses[random.below(8) == 0 ? 1 : 0];
      append(address, address - random.below(2) * random.below(250), random.below(10) == 0 ? 0 : 10);
      address += 100;
    }
    root.capacity = 1 + random.below(400);
    const uint64_t limit = random.below(2) == 0 ? 1 + random.below(30 * kPageBytes) : UINT64_MAX;
    const SegmentTable table = in_blocks(random);
    const uint64_t last = newest_step({}, root.live);
    Root paged = root;
    paged.live.begin_seq = SegmentBytes(LiveSegments(table)).first_within(limit, 0, last);
    root.live.begin_seq = SegmentBytes(one_by_one()).first_within(limit, 0, last);
    ASSERT_TRUE(root.live.begin_seq == last || SegmentBytes(one_by_one()).from(root.live.begin_seq) <= limit);
    LiveSegments(table).evict(paged);
    one_by_one().evict(root);
    ASSERT_EQ(paged.live.begin_seq, root.live.begin_seq) << "round " << round;
    ASSERT_EQ(kept(paged), kept(root)) << "round " << round;
  }
}

}  // namespace replaydb::test
