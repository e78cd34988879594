#include "gather/episodes.h"

#include "base/waiting.h"
#include "schema/agents.h"
#include "snapshot/generation.h"

namespace replaydb {

bool begins_episode(Rows& rows, const RowHeader& header) {
  return header.is_first || header.previous == kNoId || !rows.find_live(header.previous);
}

RowRef first_of_episode(Rows& rows, RowRef place) {
  uint64_t walked = 0;
  for (RowHeader header = rows.header(place); !begins_episode(rows, header); header = rows.header(place)) {
    if (++walked % kRowsPerInterruptCheck == 0) check_interrupt();
    const uint64_t later_seq = place.seq();
    place = rows.find(header.previous);
    if (place.seq() >= later_seq) fail_check(*place.segment, "a link between steps is damaged");
  }
  return place;
}

uint64_t walk_episode(Rows& rows, RowRef place, uint64_t count,
                      const std::function<void(const RowRef&, const RowHeader&)>& visit) {
  RowHeader header = rows.header(place);
  uint64_t visited = 0;
  for (; visited < count && (visited == 0 || rows.advance(place, header) != nullptr); ++visited) {
    if ((visited + 1) % kRowsPerInterruptCheck == 0) check_interrupt();
    visit(place, header);
  }
  return visited;
}

Episode::Tail tail_of(const Snapshot& snapshot, const RowRef& last, const RowHeader& header) {
  return {generation_id(snapshot), last.seq(), snapshot.committed_end_seq(),
          static_cast<uint16_t>(header.time_in_episode), static_cast<uint16_t>(header.time_in_stream)};
}

Episode describe_episode(Rows& rows, RowRef place, const StepSet* members) {
  const Schema& schema = *rows.snapshot().schema();
  // Among several rewards, NaN marks an absent agent. If the only reward is NaN, that is a fault, and the
  // total must show it.
  const bool skips_nan =
      schema.rewards.size() > 1 || (!schema.rewards.empty() && schema.columns[schema.rewards[0]].items > 1);
  const std::byte* row = rows.fetch(place);
  auto header = load<RowHeader>(row);
  const bool from_start = header.is_first;
  Episode episode{.first_id = static_cast<int64_t>(header.id),
                  .position = rows.snapshot().live().position_of(place.seq()),
                  .stream = static_cast<int64_t>(header.stream),
                  .first_seq = place.seq()};
  for (; row != nullptr; row = rows.advance(place, header)) {
    if (++episode.length % kRowsPerInterruptCheck == 0) check_interrupt();
    episode.last_step_matches = members == nullptr || members->contains(place.seq());
    episode.unmatched_steps += episode.last_step_matches ? 0 : 1;
    for (const size_t index : schema.rewards) {
      const ColumnSpec& column = schema.columns[index];
      const std::byte* rewards = rows.value(column, place, row).bytes;
      for (size_t at = 0; rewards != nullptr && at < column.bytes; at += dtype_size(column.stored_dtype)) {
        const double reward = read_number(column.stored_dtype, rewards + at);
        episode.total_reward += skips_nan && std::isnan(reward) ? 0 : reward;
      }
    }
    if (header.is_last) episode.terminated = Agents(schema).terminated(row);
  }
  const RowRef next = header.is_last ? RowRef{} : rows.next(place, header);
  episode.ending = header.is_last                                ? Ending::ended
                   : next && rows.snapshot().is_live(next.seq()) ? Ending::cut
                                                                 : Ending::open;
  episode.complete = from_start && header.is_last;
  episode.time = header.unix_time();
  episode.last_id = static_cast<int64_t>(header.id);
  episode.tail = tail_of(rows.snapshot(), place, header);
  return episode;
}

uint64_t count_episodes(Rows& rows, uint64_t from, uint64_t to) {
  const uint64_t begin_seq = rows.snapshot().begin_seq();
  from = std::max(from, begin_seq);
  to = std::min(to, rows.snapshot().end_seq());
  if (from >= to) return 0;
  const Drops& drops = *rows.snapshot().changes().drops;
  uint64_t count = 0;
  // The steps outside this range are counted one by one.
  uint64_t summed_from = from;
  uint64_t summed_to = to;
  const auto is_evicted = [&](uint64_t id) {
    const RowRef place = rows.find(id);
    return !place || place.seq() < begin_seq;
  };
  // An orphan is a row whose previous step was evicted. It begins an episode, but `starts` may not count it.
  const auto has_orphans = [&](std::span<const IdSpan> parents) {
    return std::ranges::any_of(parents, [&](const IdSpan& span) {
      return !rows.finder().is_surely_not_evicted(span.first) && is_evicted(span.first);
    });
  };
  const auto needs_a_look = [&](const SegmentSummary& block) {
    if (block.first_seq < from || block.end_seq > to) return block.end_seq > from && block.first_seq < to;
    if (has_orphans(block.parents)) return true;
    count += block.starts;
    return false;
  };
  rows.snapshot().each_segment(needs_a_look, [&](const SegmentRef& segment) {
    if (segment->first_seq < from || segment->end_seq() > to) {
      for (uint64_t seq = std::max(from, segment->first_seq); seq < std::min(to, segment->end_seq()); ++seq) {
        const RowRef place{segment, static_cast<uint32_t>(seq - segment->first_seq)};
        count += !drops.steps.contains(seq) && begins_episode(rows, rows.header(place)) ? 1 : 0;
      }
      if (segment->first_seq < from) summed_from = std::max(summed_from, segment->end_seq());
      if (segment->end_seq() > to) summed_to = std::min(summed_to, segment->first_seq);
      return;
    }
    count += segment->starts;
    const auto count_orphan = [&](uint64_t previous, uint32_t row) {
      if (row >= segment->rows || drops.steps.contains(segment->first_seq + row)) return;
      if (is_evicted(previous) && !rows.header({segment, row}).is_first) ++count;
    };
    if (segment->write_buffer != nullptr) {
      for (const auto& [previous, row] : segment->write_buffer->continuations()) count_orphan(previous, row);
    } else if (has_orphans(segment->parents)) {
      rows.each_entry(*segment, Directory::continuations,
                      [&](const DirectoryEntry& entry) { count_orphan(entry.key, entry.row); });
    }
  });
  if (summed_from >= summed_to) return count;
  // If an open episode was dropped, the steps that continue it are an episode of their own.
  drops.open_ends.each_run(begin_seq, summed_to, [&](uint64_t seq, uint64_t end) {
    for (; seq < end; ++seq) {
      RowRef place = rows.at(seq);
      if (seq - place.segment->first_seq >= place.segment->rows)
        continue;  // in a gap, so nothing continues it
      RowHeader header = rows.header(place);
      if (rows.advance(place, header) != nullptr && place.seq() >= summed_from && place.seq() < summed_to &&
          !drops.steps.contains(place.seq()))
        ++count;
    }
  });
  return count - drops.starts.count(summed_from, summed_to);
}

}  // namespace replaydb
