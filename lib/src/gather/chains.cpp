#include "gather/chains.h"

namespace replaydb {

std::vector<Chains::Chain> Chains::locate(std::span<const int64_t> starts) {
  rows_.fetcher().drop_fetched();
  std::vector<Chain> chains;
  chains.reserve(starts.size());
  for (uint32_t index = 0; const int64_t seq : starts) chains.push_back({rows_.at(seq), true, index++});
  for (const Chain& chain : chains) want_row(chain, rows_.usual_hop);
  return chains;
}

RowRef Chains::guess(const RowRef& from, size_t hops) const {
  const uint64_t seq = from.seq() + hops * rows_.usual_hop;
  const Segment* segment = rows_.finder().resident_at(seq);
  if (segment == nullptr || seq >= segment->end_of_rows()) return {};
  return {borrow(*segment), static_cast<uint32_t>(seq - segment->first_seq)};
}

void Chains::prefetch_in_later_segment(const Chain& chain, size_t hops) const {
  const RowRef place = guess(chain.place, hops);
  const std::byte* bytes = place ? Rows::piece(place).peek_cached() : nullptr;
  if (bytes != nullptr) prefetch({bytes, place.segment->row_bytes});
}

// With many streams, most hops lead into a later segment. A right guess saves searching its directory. The
// row is checked later like any other, and so is its link.
bool Chains::try_usual_hop(Chain& chain) {
  RowRef next = guess(chain.place, 1);
  const std::byte* bytes =
      next && next.segment != chain.place.segment ? Rows::piece(next).peek_cached() : nullptr;
  if (bytes == nullptr || load<RowHeader>(bytes).previous != chain.last_id) return false;
  chain.place = std::move(next);
  return true;
}

// Also plans the rows that the chain will probably need later. It assumes that the next hops are as long as
// `hop`, and looks further ahead as the chain proves to be long. Close rows come in the same read. Distant
// rows take reads of their own, which pays only while reads wait for the disk.
bool Chains::want_uncached_row(const Chain& chain, uint32_t hop) {
  constexpr size_t kCloseHopBytes = 2 * kKiB;
  constexpr size_t kMaxFarHops = 7;
  Fetcher& fetcher = rows_.fetcher();
  Piece piece = Rows::piece(chain.place);
  if (fetcher.find_in_ram(piece) != nullptr) return false;
  const size_t hop_bytes = hop * piece.size;
  const size_t hops_here = (chain.place.segment->rows - 1 - chain.place.row) / hop;
  const size_t hops = fetcher.plan_is_full() ? 0 : std::min(length_ - 1 - chain.visited, hops_here);
  if (hop_bytes > kCloseHopBytes) {
    for (size_t far = std::min({hops, chain.visited, fetcher.cold() ? kMaxFarHops : 0}); far > 0; --far)
      fetcher.want({piece.value, piece.section, piece.offset + far * hop_bytes, piece.size});
  } else if (chain.visited > 0) {
    piece.size +=
        std::min({hops, 8 * kKiB / hop_bytes + 4 * chain.visited, 64 * kKiB / hop_bytes}) * hop_bytes;
  } else if (hops * hop_bytes <= 2 * kCloseHopBytes) {
    piece.size += hops * hop_bytes;
  }
  return fetcher.want(piece);
}

}  // namespace replaydb
