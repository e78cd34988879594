#include "sampling/episodes.h"

#include "schema/agents.h"

namespace replaydb {

bool begins_episode(Rows& rows, const RowHeader& header) {
  return header.is_first || header.previous == kNoId || !rows.find_live(header.previous);
}

RowRef first_of_episode(Rows& rows, RowRef place) {
  for (RowHeader header = rows.header(place); !begins_episode(rows, header); header = rows.header(place)) {
    place = rows.find(header.previous);
  }
  return place;
}

uint64_t walk_episode(Rows& rows, RowRef place, uint64_t count,
                      const std::function<void(const RowRef&, const RowHeader&)>& visit) {
  RowHeader header = rows.header(place);
  uint64_t visited = 0;
  for (; visited < count && (visited == 0 || rows.advance(place, header) != nullptr); ++visited)
    visit(place, header);
  return visited;
}

Episode describe_episode(Rows& rows, RowRef place) {
  const Schema& schema = *rows.view().schema();
  const std::byte* row = rows.fetch(place);
  auto header = load<RowHeader>(row);
  const bool from_start = header.is_first;
  Episode episode{.first_id = static_cast<int64_t>(header.id),
                  .position = place.seq() - rows.view().begin_seq(),
                  .stream = static_cast<int64_t>(header.stream)};
  for (; row != nullptr; row = rows.advance(place, header)) {
    ++episode.length;
    for (const size_t index : schema.rewards) {
      const Leaf& leaf = schema.leaves[index];
      for (size_t at = 0; at < leaf.bytes; at += dtype_size(leaf.stored_dtype)) {
        episode.total_reward += read_number(leaf.stored_dtype, row + leaf.offset + at);
      }
    }
    if (header.is_last) episode.terminated = Agents(schema).terminated(row);
  }
  episode.ending = header.is_last ? Ending::ended : rows.next(place, header) ? Ending::cut : Ending::open;
  episode.complete = from_start && header.is_last;
  episode.time = header.unix_time();
  return episode;
}

uint64_t count_episodes(Rows& rows) {
  const uint64_t begin_seq = rows.view().begin_seq();
  uint64_t count = 0;
  const auto has_orphans = [&](std::span<const IdSpan> parents) {
    return std::ranges::any_of(parents, [&](const IdSpan& span) {
      return !rows.finder().in_live_page(span.first) && !rows.find_live(span.first);
    });
  };
  const auto needs_a_look = [&](const SegmentSummary& page) {
    if (page.first_seq < begin_seq) return page.end_seq > begin_seq;
    if (has_orphans(page.parents)) return true;
    count += page.starts;
    return false;
  };
  rows.view().each_segment(needs_a_look, [&](const SegmentRef& segment) {
    if (segment->first_seq < begin_seq) {
      for (uint64_t row = begin_seq - segment->first_seq; row < segment->rows; ++row)
        count += begins_episode(rows, rows.header({segment, static_cast<uint32_t>(row)})) ? 1 : 0;
      return;
    }
    count += segment->starts;
    const auto count_orphan = [&](uint64_t previous, uint32_t row) {
      if (row < segment->rows && !rows.find_live(previous) && !rows.header({segment, row}).is_first) ++count;
    };
    if (segment->draft != nullptr) {
      for (const auto& [previous, row] : segment->draft->continuations()) count_orphan(previous, row);
    } else if (has_orphans(segment->parents)) {
      rows.each_entry(*segment, Directory::continuations,
                      [&](const DirectoryEntry& entry) { count_orphan(entry.key, entry.row); });
    }
  });
  return count;
}

}  // namespace replaydb
