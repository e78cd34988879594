#include "read/chains.h"

namespace replaydb {

std::vector<Chains::Chain> Chains::locate(std::span<const int64_t> starts) {
  rows_.fetcher().drop_fetched();
  std::vector<Chain> chains;
  chains.reserve(starts.size());
  for (uint32_t index = 0; const int64_t seq : starts) chains.push_back({rows_.at(seq), true, index++});
  for (const Chain& chain : chains) want_row(chain, rows_.usual_hop);
  return chains;
}

void Chains::prefetch_row(const Chain& chain) const {
  const Piece row = Rows::piece(chain.place);
  if (const std::byte* bytes = row.cached()) prefetch({bytes, row.size});
}

// Where a stream's steps lie close together, the same read brings the next few. It brings more as the chain
// proves to be long.
bool Chains::want_uncached_row(const Chain& chain, uint32_t hop) {
  constexpr size_t kLongestHopBytes = 2 * kKiB;
  constexpr size_t kFirstRunBytes = 4 * kKiB;
  Fetcher& fetcher = rows_.fetcher();
  Piece piece = Rows::piece(chain.place);
  if (fetcher.at_hand(piece) != nullptr) return false;
  if (const size_t hop_bytes = hop * piece.size; hop_bytes <= kLongestHopBytes && !fetcher.plan_is_full()) {
    const size_t hops =
        std::min({length_ - 1 - chain.visited, kFirstRunBytes / hop_bytes + 4 * chain.visited,
                  size_t{(chain.place.segment->rows - 1 - chain.place.row) / hop}, 64 * kKiB / hop_bytes});
    piece.size += hops * hop_bytes;
  }
  return fetcher.want(piece);
}

}  // namespace replaydb
