#include "read/rows.h"

namespace replaydb {

DirectoryEntry Rows::entry(const Segment& segment, Directory directory, size_t index) {
  const size_t offset =
      segment.directory_offset(static_cast<size_t>(directory)) + index * sizeof(DirectoryEntry);
  const std::byte* bytes = cache_.fetch(catalog_.file(), segment, Section::rows, offset,
                                        sizeof(DirectoryEntry), directory_buffer_);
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

RowRef Rows::search(const Segment& segment, Directory directory, uint64_t key) {
  size_t low = 0;
  size_t high = segment.entries[static_cast<size_t>(directory)];
  // Keys are distinct integers, which bounds how far away this one is. With vector envs they are consecutive,
  // and the second probe finds it.
  for (size_t probe = 0, round = 0; low < high; ++round) {
    const DirectoryEntry found = entry(segment, directory, probe);
    if (found.key == key) return {&segment, found.row};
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
  const RowRef place = find(id);
  return place && place.seq() >= catalog_.begin_seq() ? place : RowRef{};
}

RowRef Rows::next(RowRef place, const RowHeader& header) {
  const Segment& segment = *place.segment;
  if (header.next != 0) {
    if (place.row + header.next >= segment.rows) fail_segment(segment, "a step is damaged");
    return {&segment, static_cast<uint32_t>(place.row + header.next)};
  }
  const uint64_t id = header.id;
  if (!segment.is_draft) {
    const auto& segments = catalog_.segments();
    for (size_t i = catalog_.index_at(place.seq()) + 1; i < segments.size(); ++i) {
      const Segment& later = *segments[i];
      if (later.first_seq >= segment.children_end_seq) break;
      if (std::ranges::none_of(later.parents, [&](const IdSpan& span) { return span.holds(id); })) continue;
      if (const RowRef found = search(later, Directory::continuations, id)) return found;
    }
  }
  for (const auto& draft : catalog_.drafts) {
    if (const auto found = draft->continuations.find(id); found != draft->continuations.end())
      return {draft.get(), found->second};
  }
  return {};
}

const std::byte* Rows::advance(RowRef& place, RowHeader& header, bool across_episodes) {
  if (header.is_last && !across_episodes) return nullptr;
  const RowRef following = next(place, header);
  if (!following) return nullptr;
  const std::byte* row = fetch(following);
  const auto found = load<RowHeader>(row);
  if (found.previous != header.id || following.seq() <= place.seq())
    fail_segment(*following.segment, "a link between steps is damaged");
  if (found.is_first && !across_episodes) return nullptr;
  place = following;
  header = found;
  return row;
}

}  // namespace replaydb
