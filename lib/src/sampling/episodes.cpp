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

RowRef find_next_episode(Rows& rows, std::optional<int64_t> previous_first_id) {
  const Ranking live = rows.view().live();
  const RowRef last = previous_first_id ? rows.find(*previous_first_id) : RowRef{};
  const uint64_t from = std::max(last ? last.seq() + 1 : 0, rows.view().begin_seq());
  for (uint64_t position = live.position_of(from); position < live.size(); ++position) {
    RowRef place = rows.at(live.seq_at(position));
    if (begins_episode(rows, rows.header(place))) return place;
  }
  return {};
}

Episode describe_episode(Rows& rows, RowRef place) {
  const Schema& schema = *rows.view().schema();
  // Among several, NaN marks an agent that is not there. A sole one is a fault, and must show.
  const bool skips_nan =
      schema.rewards.size() > 1 || (!schema.rewards.empty() && schema.leaves[schema.rewards[0]].items > 1);
  const std::byte* row = rows.fetch(place);
  auto header = load<RowHeader>(row);
  const bool from_start = header.is_first;
  Episode episode{.first_id = static_cast<int64_t>(header.id),
                  .position = rows.view().live().position_of(place.seq()),
                  .stream = static_cast<int64_t>(header.stream)};
  for (; row != nullptr; row = rows.advance(place, header)) {
    ++episode.length;
    for (const size_t index : schema.rewards) {
      const Leaf& leaf = schema.leaves[index];
      const std::byte* rewards = rows.value(leaf, place, row).bytes;
      for (size_t at = 0; rewards != nullptr && at < leaf.bytes; at += dtype_size(leaf.stored_dtype)) {
        const double reward = read_number(leaf.stored_dtype, rewards + at);
        episode.total_reward += skips_nan && std::isnan(reward) ? 0 : reward;
      }
    }
    if (header.is_last) episode.terminated = Agents(schema).terminated(row);
  }
  const RowRef next = header.is_last ? RowRef{} : rows.next(place, header);
  episode.ending = header.is_last                            ? Ending::ended
                   : next && rows.view().is_live(next.seq()) ? Ending::cut
                                                             : Ending::open;
  episode.complete = from_start && header.is_last;
  episode.time = header.unix_time();
  episode.last_id = static_cast<int64_t>(header.id);
  return episode;
}

uint64_t count_episodes(Rows& rows) {
  const uint64_t begin_seq = rows.view().begin_seq();
  const Drops& drops = *rows.view().changes().drops;
  uint64_t count = 0;
  uint64_t summed_from = begin_seq;  // the steps before it are counted one by one
  const auto is_evicted = [&](uint64_t id) {
    const RowRef place = rows.find(id);
    return !place || place.seq() < begin_seq;
  };
  const auto has_orphans = [&](std::span<const IdSpan> parents) {
    return std::ranges::any_of(parents, [&](const IdSpan& span) {
      return !rows.finder().in_live_page(span.first) && is_evicted(span.first);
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
      for (; summed_from < segment->end_seq(); ++summed_from) {
        const RowRef place{segment, static_cast<uint32_t>(summed_from - segment->first_seq)};
        count += !drops.steps.contains(summed_from) && begins_episode(rows, rows.header(place)) ? 1 : 0;
      }
      return;
    }
    count += segment->starts;
    const auto count_orphan = [&](uint64_t previous, uint32_t row) {
      if (row >= segment->rows || drops.steps.contains(segment->first_seq + row)) return;
      if (is_evicted(previous) && !rows.header({segment, row}).is_first) ++count;
    };
    if (segment->draft != nullptr) {
      for (const auto& [previous, row] : segment->draft->continuations()) count_orphan(previous, row);
    } else if (has_orphans(segment->parents)) {
      rows.each_entry(*segment, Directory::continuations,
                      [&](const DirectoryEntry& entry) { count_orphan(entry.key, entry.row); });
    }
  });
  // What came after an open episode was dropped is an episode of its own.
  drops.tips.each_run(begin_seq, rows.view().end_seq(), [&](uint64_t seq, uint64_t end) {
    for (; seq < end; ++seq) {
      RowRef place = rows.at(seq);
      RowHeader header = rows.header(place);
      if (rows.advance(place, header) != nullptr && place.seq() >= summed_from &&
          !drops.steps.contains(place.seq()))
        ++count;
    }
  });
  return count - drops.starts.count(summed_from, rows.view().end_seq());
}

}  // namespace replaydb
