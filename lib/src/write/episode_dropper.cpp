#include "write/episode_dropper.h"

#include "base/waiting.h"
#include "gather/episodes.h"
#include "updates/update_writer.h"
#include "write/live_segments.h"

namespace replaydb {

EpisodeDropper::EpisodeDropper(Rows& rows, std::span<const int64_t> ids) : rows_(rows) {
  const Drops& before = *rows.snapshot().changes().drops;
  StepCollector steps(before.steps);
  StepCollector starts(before.starts);
  StepCollector open_ends(before.open_ends);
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
    if (!header.is_last && !rows.next(place, header)) open_ends.add(place.seq());
  }
  drops_ = {std::move(steps.settle()), std::move(starts.settle()), std::move(open_ends.settle()), {}};
}

void EpisodeDropper::write(Edit& edit) const {
  const Snapshot& snapshot = rows_.snapshot();
  LiveSegments(snapshot.table()).evict(edit.root, drops_.steps);
  release_evicted(edit, rows_.updates());
  write_drops(edit, snapshot.changes(), drops_);
}

}  // namespace replaydb
