#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace replaydb {

// Finds the item (a segment or a table block) that has a seq, in constant time on average over all seqs. Each
// step of a batch is looked up twice, and binary searches would take a tenth of a draw of small steps.
// Immutable, so any thread may read it.
class SeqMap {
 public:
  // `first_seqs` has the first seq of each item, ascending.
  explicit SeqMap(std::span<const uint64_t> first_seqs) {
    if (first_seqs.empty()) return;
    constexpr uint64_t kBucketsPerItem = 4;
    first_ = first_seqs.front();
    const uint64_t span = first_seqs.back() - first_;
    shift_ = std::bit_width(span / (kBucketsPerItem * first_seqs.size()));
    ends_.assign(first_seqs.begin() + 1, first_seqs.end());
    ends_.push_back(UINT64_MAX);
    buckets_.resize((span >> shift_) + 1);
    uint32_t item = 0;
    for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
      while (ends_[item] <= first_ + (bucket << shift_)) ++item;
      buckets_[bucket] = item;
    }
  }

  // Returns the last item that begins at or before `seq`. Such an item must exist.
  [[nodiscard]] size_t find(uint64_t seq) const {
    size_t item = buckets_[std::min((seq - first_) >> shift_, buckets_.size() - 1)];
    item += ends_[item] <= seq ? 1 : 0;  // one step is common, so it takes no branch
    while (ends_[item] <= seq) ++item;
    return item;
  }

 private:
  uint64_t first_ = 0;
  unsigned shift_ = 0;
  std::vector<uint32_t> buckets_;  // for each bucket, the item that has the bucket's first seq
  std::vector<uint64_t> ends_;
};

}  // namespace replaydb
