#pragma once

#include "base/thread_pool.h"
#include "gather/rows.h"

namespace replaydb {

// Walks forward from many steps at once, as n-step sums and windows need. A chain is a run of steps of one
// stream. Each chain advances while its rows are in RAM, and the rows that all chains need next are then
// fetched in one plan. For one thread, and one call.
class Chains {
 public:
  // A chain has at most `length` steps.
  Chains(Rows& rows, size_t length, bool across_episodes)
      : rows_(rows), length_(length), across_episodes_(across_episodes) {}

  // Calls `visit(chain, nth, place, row)` for each chain's steps in order, and ends a chain when `visit`
  // returns false. `row` is checked, and lasts until `visit` returns.
  void follow(std::span<const int64_t> starts, auto&& visit) {
    std::vector<Chain> chains = locate(starts);
    while (!chains.empty()) {
      ThreadPool::check_interrupt();
      rows_.fetcher().drop_fetched();
      rows_.fetcher().fetch();
      size_t waiting = 0;
      for (size_t i = 0; i < chains.size(); ++i) {
        for (size_t hops = 0; hops < kHopsAhead && i + kChainsAhead < chains.size(); ++hops)
          prefetch_row(chains[i + kChainsAhead], hops);
        if (go_on(chains[i], visit) && waiting++ != i) chains[waiting - 1] = std::move(chains[i]);
      }
      chains.resize(waiting);
    }
  }

 private:
  // How far ahead rows are prefetched, which hides the memory's latency.
  static constexpr size_t kChainsAhead = 3;
  static constexpr size_t kHopsAhead = 4;

  struct Chain {
    RowRef place;
    // If true, `place` is the next step. If false, it is the step visited last, and the next step must be
    // searched for in later segments.
    bool found = true;
    uint32_t index = 0;  // among the starts
    uint64_t visited = 0;
    uint64_t last_id = 0;
    uint64_t last_seq = 0;
  };

  std::vector<Chain> locate(std::span<const int64_t> starts);
  // Returns the row that comes `hops` later in the stream if all hops are alike, as in a vector env. The
  // result is empty unless that row is committed, and can be found without a read.
  [[nodiscard]] RowRef guess(const RowRef& from, size_t hops) const;
  [[gnu::always_inline]] void prefetch_row(const Chain& chain, size_t hops) const {
    if (chain.visited + hops >= length_) return;
    const uint64_t ahead = hops * rows_.usual_hop;
    if (chain.place.row + ahead >= chain.place.segment->rows) return prefetch_in_later_segment(chain, hops);
    Piece row = Rows::piece(chain.place);
    row.offset += ahead * row.size;
    if (const std::byte* bytes = row.peek_cached()) prefetch({bytes, row.size});
  }
  void prefetch_in_later_segment(const Chain& chain, size_t hops) const;
  bool try_usual_hop(Chain& chain);
  // Adds the chain's next row to the plan. Returns false instead if the row is in RAM.
  bool want_row(const Chain& chain, uint32_t hop) {
    return rows_.fetcher().peek_to_plan(Rows::piece(chain.place)) == nullptr && want_uncached_row(chain, hop);
  }
  bool want_uncached_row(const Chain& chain, uint32_t hop);

  // Advances a chain. Returns true if the chain must wait for the next fetch, and false if it has ended.
  bool go_on(Chain& chain, auto&& visit) {
    for (;;) {
      if (!chain.found) {
        chain.place = rows_.next_in_later_segment(chain.place, chain.last_id);
        if (!chain.place) return false;
        chain.found = true;
        rows_.usual_hop = std::clamp<uint64_t>(chain.place.seq() - chain.last_seq, 1, kMaxSegmentRows);
        if (want_row(chain, rows_.usual_hop)) return true;
      }
      prefetch_row(chain, kHopsAhead);
      const std::byte* row = rows_.fetch(chain.place);
      const auto header = load<RowHeader>(row);
      if (chain.visited > 0) {
        Rows::check_link(chain.last_id, chain.last_seq, chain.place, header);
        // Within an episode, only steps before the live ones can be dropped.
        if (across_episodes_ ? rows_.snapshot().dropped().contains(chain.place.seq()) : header.is_first)
          return false;
      }
      const bool wanted = visit(chain.index, chain.visited++, chain.place, row);
      if (!wanted || chain.visited == length_ || (header.is_last && !across_episodes_)) return false;
      if (chain.visited % kRowsPerInterruptCheck == 0) ThreadPool::check_interrupt();
      chain.last_id = header.id;
      chain.last_seq = chain.place.seq();
      const uint32_t hop = Rows::hop_in_segment(chain.place, header);
      chain.place.row += hop;
      chain.found = hop > 0 || try_usual_hop(chain);
      if (hop > 0) rows_.usual_hop = hop;
      if (chain.found ? want_row(chain, rows_.usual_hop) : rows_.want_continuation(chain.place, header.id))
        return true;
    }
  }

  Rows& rows_;
  size_t length_;
  bool across_episodes_;
};

}  // namespace replaydb
