#include "gather/rows.h"

namespace replaydb {
namespace {

Piece entries_piece(const Segment& segment, Directory directory, size_t first, size_t count) {
  return {segment, Section::rows,
          segment.directory_offset(static_cast<size_t>(directory)) + first * sizeof(DirectoryEntry),
          count * sizeof(DirectoryEntry)};
}

// Guesses the index of `key` in a directory. With vector envs the keys are consecutive, so the guess is
// exact.
size_t guess_entry(const Segment& segment, Directory directory, uint64_t key) {
  const size_t entries = segment.entries[static_cast<size_t>(directory)];
  if (directory != Directory::continuations || segment.parents.size() != 1 || entries == 0) return 0;
  return std::min<uint64_t>(key - segment.parents[0].first, entries - 1);
}

}  // namespace

DirectoryEntry Rows::entry(const Segment& segment, Directory directory, size_t index) {
  const Piece piece = entries_piece(segment, directory, index, 1);
  const std::byte* bytes = fetcher_.get(piece, directory_buffer_);
  const auto found = load<DirectoryEntry>(bytes);
  if (!has_valid_checksum(segment, piece.offset, {bytes, sizeof found}) || found.row >= segment.rows) {
    fail_check(segment, "a directory is damaged");
  }
  return found;
}

void Rows::each_entry(const Segment& segment, Directory directory,
                      const std::function<void(const DirectoryEntry&)>& visit) {
  for (size_t i = 0; i < segment.entries[static_cast<size_t>(directory)]; ++i)
    visit(entry(segment, directory, i));
}

RowRef Rows::search(const SegmentRef& segment, Directory directory, uint64_t key) {
  size_t low = 0;
  size_t high = segment->entries[static_cast<size_t>(directory)];
  // Keys are distinct integers, so the difference between two keys bounds the distance between their entries.
  for (size_t probe = guess_entry(*segment, directory, key), round = 0; low < high; ++round) {
    const DirectoryEntry found = entry(*segment, directory, probe);
    if (found.key == key) return {segment, found.row};
    if (found.key < key) {
      low = probe + 1;
      high = std::min<uint64_t>(high, low + std::min<uint64_t>(key - found.key, high));
    } else {
      high = probe;
      low = std::max(low, high - std::min<uint64_t>(found.key - key, high));
    }
    probe = round == 0 ? high - 1 : low + (high - low) / 2;
  }
  return {};
}

RowRef Rows::find_live(uint64_t id) {
  RowRef place = find(id);
  return place && snapshot().is_live(place.seq()) ? std::move(place) : RowRef{};
}

RowRef Rows::next_in_later_segment(const RowRef& place, uint64_t id) {
  const auto continuation = [&](const SegmentRef& later) {
    return search(later, Directory::continuations, id);
  };
  if (RowRef found = finder_.search_later(*place.segment, id, continuation)) return found;
  for (const Segment& later : snapshot().buffered_segments()) {
    const auto row = later.first_seq > place.seq() ? later.write_buffer->continuation_of(id) : std::nullopt;
    if (row && *row < later.rows) return {borrow(later), *row};
  }
  return {};
}

bool Rows::want_continuation(const RowRef& place, uint64_t id) {
  constexpr size_t kMaxEntries = 256;
  const uint64_t seq = place.segment->end_seq();
  if (seq >= snapshot().committed_end_seq()) return false;
  const SegmentRef later = at(seq).segment;
  const size_t entries = later->entries[static_cast<size_t>(Directory::continuations)];
  if (!any_holds(later->parents, id) || entries == 0) return false;
  const size_t guess = guess_entry(*later, Directory::continuations, id);
  const bool consecutive =
      later->parents.size() == 1 && later->parents[0].last - later->parents[0].first < entries;
  return fetcher_.want(
      consecutive ? entries_piece(*later, Directory::continuations, guess, 1)
                  : entries_piece(*later, Directory::continuations, 0, std::min(entries, kMaxEntries)));
}

const std::byte* Rows::advance(RowRef& place, RowHeader& header) {
  if (header.is_last) return nullptr;
  RowRef following = next(place, header);
  if (!following) return nullptr;
  const std::byte* row = fetch(following);
  const auto found = load<RowHeader>(row);
  check_link(header.id, place.seq(), following, found);
  if (found.is_first) return nullptr;
  place = std::move(following);
  header = found;
  return row;
}

}  // namespace replaydb
