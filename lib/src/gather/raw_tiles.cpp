#include "gather/raw_tiles.h"

namespace replaydb {

// Finds the tiles in RAM, and fetches as many of the others as one plan holds. Returns the size of the
// longest tile.
size_t RawTiles::locate() {
  Fetcher& fetcher = rows_.fetcher();
  fetcher.drop_fetched();
  planned_.clear();
  size_t longest = 0;
  for (Value& value : values_) {
    const size_t size = value.ref.bytes;
    longest = std::max(longest, size);
    auto [segment, offset] = rows_.finder().heap_at(value.ref.address, size, *value.owner);
    if (!segment) continue;
    const Piece piece{*segment, Section::heap, offset, size};
    value.peeked = fetcher.peek_to_plan(piece);
    if (value.peeked != nullptr) {
      ++fetcher.counts.pieces;
    } else if (!fetcher.plan_is_full()) {
      fetcher.want(piece);
      planned_.emplace_back(&value, Finder::HeapRef{std::move(segment), offset});
    }
  }
  fetcher.fetch();
  for (const auto& [value, place] : planned_)
    value->peeked = fetcher.find_in_ram({*place.segment, Section::heap, place.offset, value->ref.bytes});
  fetcher.counts.pieces += planned_.size();
  fetcher.counts.misses += planned_.size();
  planned_.clear();
  return longest;
}

[[gnu::always_inline]] inline void RawTiles::prefetch_tile(size_t index) const {
  if (index < values_.size() && values_[index].peeked != nullptr)
    prefetch({values_[index].peeked, values_[index].ref.bytes}, SIZE_MAX);
}

[[gnu::always_inline]] inline void RawTiles::finish(const Value& value, const std::byte* tile) {
  const ColumnSpec& column = *value.column;
  if (value.peeked == nullptr || !is_valid_raw_tile({tile, value.ref.bytes}, value.ref.address)) {
    frames_.enqueue(column, bytes_of(value.ref).data(), *value.owner, {value.out, nullptr});
  } else if (column.stored_dtype == column.dtype()) {
    copy_field(value.out, tile + sizeof(TileHeader), column.bytes);
  } else {
    cast_items(column.stored_dtype, tile + sizeof(TileHeader), column.dtype(), value.out, column.items);
  }
}

// Prefetches, copies and checks in the same order as a RowGroup does, and for the same reasons.
void RawTiles::copy() {
  if (values_.empty()) return;
  const size_t longest = locate();
  const size_t run_length = Rows::run_length(longest);
  std::byte* const copies = rows_.copies.reuse(run_length * longest).data();
  for (const Value& value : values_) __builtin_prefetch(value.peeked);
  for (size_t i = 0; i < Rows::kRunsAhead * run_length; ++i) prefetch_tile(i);
  for (size_t first = 0; first < values_.size(); first += run_length) {
    const auto run = std::span(values_).subspan(first, std::min(run_length, values_.size() - first));
    for (size_t i = 0; i < run.size(); ++i) {
      if (run[i].peeked != nullptr) copy_field(copies + i * longest, run[i].peeked, run[i].ref.bytes);
    }
    for (size_t i = 0; i < run.size(); ++i) {
      prefetch_tile(first + Rows::kRunsAhead * run_length + i);
      finish(run[i], copies + i * longest);
    }
  }
}

}  // namespace replaydb
