// Store::stats(), which adds up the figures of one snapshot and the handle's activity counters.

#include "api/handle.h"
#include "gather/episodes.h"
#include "sampling/draw.h"
#include "write/byte_account.h"

namespace replaydb {

Stats Store::stats() const {
  const auto connection = connection_of(*this);
  Connection& store = *connection;
  Stats figures = store.readers.read([&](ReadScope& scope) {
    const Masses masses = total_masses(store.sampling, scope);
    const Snapshot& snapshot = scope.snapshot();
    Stats now{.steps = snapshot.size(),
              .added = snapshot.added(),
              .episodes = count_episodes(scope.rows()),
              .raw_bytes = snapshot.size() * snapshot.schema()->sampled_step_bytes,
              .live_bytes = live_bytes(snapshot)};
    for (const ColumnUse& use : snapshot.committed_uses()) now.raw_bytes += use.variable_bytes;
    for (size_t i = 0; const Segment& write_buffer : snapshot.buffered_segments())
      now.raw_bytes += snapshot.live_share(write_buffer, snapshot.write_buffers()[i++].fill.variable_bytes);
    now.total_mass = masses.total;
    now.least_mass = masses.least;
    return now;
  });
  store.snapshots.fit_cache();
  const SharedIndex::Activity& activity = store.index.activity;
  const uint64_t hits = activity.cache_hits;
  figures.memory_bytes = activity.memory_bytes;
  figures.cache_hit_rate =
      static_cast<double>(hits) / static_cast<double>(std::max<uint64_t>(hits + activity.cache_misses, 1));
  figures.wait_seconds = 1e-9 * static_cast<double>(activity.wait_nanoseconds);
  figures.disk_bytes = directory_bytes(store.directory);
  return figures;
}

}  // namespace replaydb
