#include "read/rows.h"

namespace replaydb {

DirectoryEntry Rows::entry(const Segment& segment, Directory directory, size_t index) {
  const size_t offset =
      segment.directory_offset(static_cast<size_t>(directory)) + index * sizeof(DirectoryEntry);
  const std::byte* bytes =
      cache_.fetch(view().file(), segment, Section::rows, offset, sizeof(DirectoryEntry), directory_buffer_);
  const auto found = load<DirectoryEntry>(bytes);
  if (!is_sealed(segment, offset, {bytes, sizeof found}) || found.row >= segment.rows) {
    fail_segment(segment, "a directory is damaged");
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
  // Keys are distinct integers, which bounds how far away this one is. With vector envs they are consecutive,
  // and the second probe finds it.
  for (size_t probe = 0, round = 0; low < high; ++round) {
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
  return place && place.seq() >= view().begin_seq() ? std::move(place) : RowRef{};
}

RowRef Rows::next_in_later_segment(const RowRef& place, uint64_t id) {
  const auto continuation = [&](const SegmentRef& later) {
    return search(later, Directory::continuations, id);
  };
  if (RowRef found = finder_.search_later(*place.segment, id, continuation)) return found;
  for (const Segment& later : view().draft_segments()) {
    const auto row = later.first_seq > place.seq() ? later.draft->continuation_of(id) : std::nullopt;
    if (row && *row < later.rows) return {borrow(later), *row};
  }
  return {};
}

const std::byte* Rows::advance(RowRef& place, RowHeader& header, bool across_episodes) {
  if (header.is_last && !across_episodes) return nullptr;
  RowRef following = next(place, header);
  if (!following) return nullptr;
  const std::byte* row = fetch(following);
  const auto found = load<RowHeader>(row);
  if (found.previous != header.id || following.seq() <= place.seq())
    fail_segment(*following.segment, "a link between steps is damaged");
  if (found.is_first && !across_episodes) return nullptr;
  place = std::move(following);
  header = found;
  return row;
}

}  // namespace replaydb
