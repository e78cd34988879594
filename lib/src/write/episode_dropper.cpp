#include "write/episode_dropper.h"

#include "base/waiting.h"
#include "gather/episodes.h"
#include "updates/update_commit.h"
#include "write/live_segments.h"

namespace replaydb {

EpisodeDropper::EpisodeDropper(Rows& rows, std::span<const int64_t> ids) : rows_(rows) {
  const Drops& before = *rows.snapshot().changes().drops;
  StepCollector steps(before.steps);
  StepCollector starts(before.starts);
  StepCollector tips(before.tips);
  for (const int64_t id : ids) {
    RowRef place = rows.find_live(id);
    if (!place || steps.contains(place.seq())) continue;
    place = first_of_episode(rows, place);
    RowHeader header = rows.header(place);
    if (header.is_first || header.previous == kNoId) starts.add(place.seq());
    do {
      steps.add(place.seq());
      if (++new_steps_ % 4096 == 0) check_interrupt();
    } while (rows.advance(place, header) != nullptr);
    if (!header.is_last && !rows.next(place, header)) tips.add(place.seq());
  }
  drops_ = {std::move(steps.settle()), std::move(starts.settle()), std::move(tips.settle()), {}};
}

void EpisodeDropper::write(Edit& edit) const {
  const Snapshot& snapshot = rows_.snapshot();
  LiveSegments(snapshot.table()).evict(edit.root, drops_.steps);
  release_evicted(edit, rows_);
  const std::vector<Drops::Record>& stored = snapshot.changes().drops->records;
  drops_.steps.each_changed_chunk(snapshot.dropped(), [&](uint64_t first_seq, uint64_t end_seq) {
    if (end_seq <= edit.root.live.begin_seq) return;
    const DropRecord record{edit.new_serial(), first_seq, drops_.steps.bounds(first_seq),
                            drops_.starts.bounds(first_seq), drops_.tips.bounds(first_seq)};
    const Bytes bytes = encode_record(record);
    edit.put({Kind::drops, record.serial}, bytes);
    edit.hold({Kind::drops, record.serial}, bytes.size());
    const auto old = std::ranges::find(stored, first_seq, &Drops::Record::first_seq);
    if (old != stored.end()) edit.release({Kind::drops, old->serial}, old->bytes);
    edit.spill();
  });
}

}  // namespace replaydb
