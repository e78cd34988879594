#include "gather/row_group.h"

namespace replaydb {

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): only the slice's entries are set and read
RowGroup::RowGroup(Rows& rows, Steps steps, size_t begin, size_t end, Places places) : rows_(rows) {
  invariant(end - begin <= kMaxSteps, "a slice fits a RowGroup");
  Fetcher& fetcher = rows.fetcher();
  fetcher.drop_fetched();
  const auto known = [&](size_t i) { return steps.rows.empty() ? nullptr : steps.rows[begin + i]; };
  // The loops are short, so that the CPU overlaps the pointer chasing of many steps.
  places_.reserve(end - begin);
  for (size_t i = 0; i < end - begin; ++i) {
    const bool is_wanted = places == Places::all || known(i) == nullptr;
    places_.emplace_back(rows, is_wanted ? steps.seqs[begin + i] : kPadding);
  }
  for (size_t i = 0; i < places_.size(); ++i) {
    bytes_[i] = known(i);
    is_checked_[i] = bytes_[i] != nullptr || !places_[i];
    if (is_checked_[i]) continue;
    const Piece piece = Rows::piece(places_[i]);
    if ((bytes_[i] = fetcher.peek_to_plan(piece)) == nullptr) fetcher.want(piece);
  }
  fetcher.fetch();
  // Each row is on a page of its own. In a loop this tight, the CPU looks up several pages at a time.
  for (size_t i = 0; i < places_.size(); ++i) __builtin_prefetch(bytes_[i]);
  for (size_t i = 0; i < std::min(Rows::kRunsAhead * run_length_, places_.size()); ++i) {
    if (bytes_[i] != nullptr) prefetch({bytes_[i], row_bytes_});
  }
}

// All rows are copied before any is checked, since the CPU would wait for a copy that it has just written.
// The next run is prefetched meanwhile. Asking for all rows at once would overflow the CPU's queue.
RowGroup::Run RowGroup::check_run(size_t first) {
  const size_t end = std::min(first + run_length_, places_.size());
  std::byte* const copies = rows_.copies.reuse(run_length_ * row_bytes_).data();
  const auto copy_of = [&](size_t i) { return copies + (i - first) * row_bytes_; };
  const auto needs_check = [&](size_t i) { return !is_checked_[i] && !places_[i].segment->is_buffered(); };
  for (size_t i = first; i < end; ++i) {
    if (needs_check(i) && bytes_[i] != nullptr) copy_field(copy_of(i), bytes_[i], row_bytes_);
  }
  size_t hits = 0;
  for (size_t i = first; i < end; ++i) {
    if (const size_t ahead = i + Rows::kRunsAhead * run_length_;
        ahead < places_.size() && bytes_[ahead] != nullptr)
      prefetch({bytes_[ahead], row_bytes_});
    hits += is_checked_[i] ? 0 : 1;
    if (!needs_check(i)) continue;
    const RowRef& place = places_[i];
    if (bytes_[i] == nullptr ||
        !has_valid_checksum(*place.segment, place.row * row_bytes_, {copy_of(i), row_bytes_})) {
      copy_field(copy_of(i), rows_.fetch(place), row_bytes_);
      --hits;
    }
    bytes_[i] = copy_of(i);
  }
  rows_.fetcher().counts.pieces += hits;
  return std::span(bytes_).subspan(first, end - first);
}

}  // namespace replaydb
