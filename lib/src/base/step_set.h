#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <unordered_set>
#include <vector>

#include "base/bytes.h"

namespace replaydb {

// A set of seqs (the steps' sequence numbers) with rank and select queries. It takes at most about a bit for
// each seq, and much less where members come in runs or are rare. Copies share their chunks, which never
// change. Any number of threads may read one copy while no thread changes it.
class StepSet {
 public:
  static constexpr uint64_t kChunkSteps = 65536;
  using RunVisitor = std::function<void(uint64_t begin, uint64_t end)>;

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] bool contains(uint64_t seq) const { return !empty() && has(seq); }
  [[nodiscard]] uint64_t count_before(uint64_t seq) const;
  [[nodiscard]] uint64_t count(uint64_t begin, uint64_t end) const {
    return empty() || end <= begin ? 0 : count_before(end) - count_before(begin);
  }
  [[nodiscard]] uint64_t nth(uint64_t rank) const;
  [[nodiscard]] uint64_t nth_absent(uint64_t rank) const;
  // Visits the runs of consecutive members in [begin, end), in ascending order. A run is split where a chunk
  // ends.
  void each_run(uint64_t begin, uint64_t end, const RunVisitor& visit) const;
  // Visits the whole range of each chunk of this set, except for the chunks that it shares with `earlier`.
  void each_changed_chunk(const StepSet& earlier, const RunVisitor& visit) const;
  [[nodiscard]] uint64_t memory_bytes() const { return memory_bytes_; }

  // Adding and removing are quickest if the seqs ascend.
  void add(std::span<const int64_t> seqs) { assign(seqs, true); }
  void remove(std::span<const int64_t> seqs) { assign(seqs, false); }
  void remove(uint64_t begin, uint64_t end);

  // These two get and set a chunk in its stored form: the first and last member of each run, counted from the
  // chunk's start.
  [[nodiscard]] std::vector<uint16_t> bounds(uint64_t first_seq) const;
  void set_bounds(uint64_t first_seq, std::span<const uint16_t> bounds);
  // These two convert the set to and from compressed bitmaps, for another process of this release.
  [[nodiscard]] Bytes encode() const;
  static StepSet decode(ByteSpan sealed);

 private:
  class Chunk;
  using Bits = std::array<uint64_t, kChunkSteps / 64>;
  struct Entry {
    uint64_t first_seq;
    uint64_t before;  // how many members the earlier chunks have
    std::shared_ptr<const Chunk> chunk;
  };

  [[nodiscard]] bool has(uint64_t seq) const;
  [[nodiscard]] std::vector<Entry>::const_iterator entry_from(uint64_t seq) const;
  void assign(std::span<const int64_t> seqs, bool member);
  void edit(uint64_t first_seq, const std::function<void(Bits&)>& change);

  std::vector<Entry> entries_;  // sorted by first_seq; no chunk is empty
  uint64_t memory_bytes_ = 0;
};

// Buffers seqs that arrive one at a time and in any order, and adds them to a set in bulk. That is quicker
// than rebuilding a chunk for each seq. Only one thread at a time may use it.
class StepCollector {
 public:
  explicit StepCollector(StepSet set = {}) : set_(std::move(set)) {}

  void add(uint64_t seq) {
    recent_.insert(static_cast<int64_t>(seq));
    if (recent_.size() == StepSet::kChunkSteps) settle();
  }
  [[nodiscard]] bool contains(uint64_t seq) const {
    return recent_.contains(static_cast<int64_t>(seq)) || set_.contains(seq);
  }
  // Adds the buffered seqs to the set, and returns the set.
  StepSet& settle();

 private:
  StepSet set_;
  std::unordered_set<int64_t> recent_;
};

// Gives consecutive positions to the seqs of a range that are in a set, or to those that are not. It borrows
// the set, which must not change meanwhile.
class Ranking {
 public:
  enum class Of { members, others };

  Ranking(const StepSet& set, Of which, uint64_t begin, uint64_t end)
      : set_(&set), which_(which), first_rank_(rank_of(begin)), size_(rank_of(end) - first_rank_) {}

  [[nodiscard]] uint64_t size() const { return size_; }
  // Returns the ranking of the last `count` positions, or of all if there are no more.
  [[nodiscard]] Ranking last(uint64_t count) const {
    Ranking newest = *this;
    newest.size_ = std::min(count, size_);
    newest.first_rank_ += size_ - newest.size_;
    return newest;
  }
  [[nodiscard]] uint64_t seq_at(uint64_t position) const {
    const uint64_t rank = first_rank_ + position;
    return which_ == Of::members ? set_->nth(rank) : set_->empty() ? rank : set_->nth_absent(rank);
  }
  // Returns the position of `seq`, or if `seq` has none, that of the next seq that has a position.
  [[nodiscard]] uint64_t position_of(uint64_t seq) const { return rank_of(seq) - first_rank_; }
  // `masses` belongs to the seqs from `first` on. Zeroes the masses of the non-members, or for Of::others
  // those of the members. The constructor's range plays no role.
  void mask(uint64_t first, std::span<float> masses) const;

 private:
  [[nodiscard]] uint64_t rank_of(uint64_t seq) const {
    return which_ == Of::members ? set_->count(0, seq) : seq - set_->count(0, seq);
  }

  const StepSet* set_;
  Of which_;
  uint64_t first_rank_;
  uint64_t size_;
};

}  // namespace replaydb
