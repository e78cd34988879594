#pragma once

#include "base/thread_pool.h"
#include "gather/rows.h"

namespace replaydb {

// Follows the streams of many steps together. Each goes as far as its rows are at hand, and the rows that
// they all need next are then fetched as one level. For one thread, and one call.
class Chains {
 public:
  // A chain has at most `length` steps.
  Chains(Rows& rows, size_t length, bool across_episodes)
      : rows_(rows), length_(length), across_episodes_(across_episodes) {}

  // Calls `visit(chain, nth, place, row)` for each chain's steps in their order, until it returns false.
  // `row` is checked, and lasts for that call.
  void follow(std::span<const int64_t> starts, auto&& visit) {
    std::vector<Chain> chains = locate(starts);
    while (!chains.empty()) {
      ThreadPool::check_interrupt();
      rows_.fetcher().drop_fetched();
      rows_.fetcher().fetch();
      size_t waiting = 0;
      for (size_t i = 0; i < chains.size(); ++i) {
        if (i + kRowsAhead < chains.size()) prefetch_row(chains[i + kRowsAhead]);
        if (go_on(chains[i], visit) && waiting++ != i) chains[waiting - 1] = std::move(chains[i]);
      }
      chains.resize(waiting);
    }
  }

 private:
  static constexpr size_t kRowsAhead = 8;

  struct Chain {
    RowRef place;
    bool found = true;   // that `place` is the next step; otherwise it is the last, at its segment's end
    uint32_t index = 0;  // among the starts
    uint64_t visited = 0;
    uint64_t last_id = 0;
    uint64_t last_seq = 0;
  };

  std::vector<Chain> locate(std::span<const int64_t> starts);
  void prefetch_row(const Chain& chain) const;
  // Returns false if the row is at hand.
  bool want_row(const Chain& chain, uint32_t hop) {
    return Rows::piece(chain.place).cached() == nullptr && want_uncached_row(chain, hop);
  }
  bool want_uncached_row(const Chain& chain, uint32_t hop);

  // Returns whether it waits for the next level.
  bool go_on(Chain& chain, auto&& visit) {
    for (;;) {
      if (!chain.found) {
        chain.place = rows_.next_in_later_segment(chain.place, chain.last_id);
        if (!chain.place) return false;
        chain.found = true;
        if (want_row(chain, rows_.usual_hop)) return true;
      }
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
      chain.found = hop > 0;
      if (hop > 0) rows_.usual_hop = hop;
      if (hop > 0 ? want_row(chain, hop) : rows_.want_continuation(chain.place, header.id)) return true;
    }
  }

  Rows& rows_;
  size_t length_;
  bool across_episodes_;
};

}  // namespace replaydb
