#include "base/waiting.h"
#include "maintenance/new_file.h"
#include "sampling/episodes.h"
#include "write/eviction.h"

namespace replaydb {
namespace {

// The root with the rules applied that take the oldest steps.
Root prune_oldest(View& view, const PruneOptions& options) {
  Root root = view.catalog.root();
  Version& live = root.live;
  live.head = std::max(live.head, live.tail - std::min(live.tail, options.keep_last.value_or(UINT64_MAX)));
  if (options.older_than) {
    const double cutoff = unix_seconds() - *options.older_than;
    for (uint64_t end = live.tail; live.head < end;) {
      const uint64_t middle = live.head + (end - live.head) / 2;
      if (view.rows.header(view.catalog.place(middle)).unix_time() - 1 / kRowTicksPerSecond < cutoff) {
        live.head = middle + 1;
      } else {
        end = middle;
      }
    }
  }
  root.lanes.clear();
  Root limited = root;
  limited.max_disk = std::min(options.max_size.value_or(UINT64_MAX), root.max_disk.value_or(UINT64_MAX));
  const bool fits = evict(limited, view.catalog.entries()) <= options.max_size.value_or(UINT64_MAX);
  live.head = fits ? limited.live.head : live.tail;
  evict(root, view.catalog.entries());
  return root;
}

void commit_root(const Path& directory, const File& data, const Root& root) {
  Pins pins;
  const auto commit = [&](bool first) {
    Edit edit(data, Snapshot(data).root(), pins);
    if (first) edit.root = root;
    edit.root.untouched_copy = false;
    edit.commit();
    return edit.root.has_garbage;
  };
  for (bool first = true, more = true; more; first = false, check_interrupt()) {
    try {
      more = commit(first);
    } catch (const DiskFullError&) {
      if (!release_reserve(directory)) throw;
      more = commit(first);
    }
  }
}

PruneResult prune_store(const Path& directory, const PruneOptions& options) {
  std::optional<SoleAccess> access;
  if (!options.dry_run) access.emplace(directory);
  View view(directory);
  if (options.return_below && view.catalog.schema()->complete() && view.catalog.schema()->rewards.empty()) {
    fail<SchemaError>("return_below needs a reward, but the fields are {}",
                      view.catalog.schema()->list_names());
  }
  const Root root = prune_oldest(view, options);
  PruneResult result{root.live.head - view.catalog.head()};
  const auto unwanted = [&](const Episode& episode) {
    return episode.ending != Ending::open &&
           (episode.total_reward < options.return_below.value_or(-INFINITY) ||
            episode.length < options.shorter_than.value_or(0));
  };
  if (options.return_below || options.shorter_than) {
    view.each_step(options.progress, [&](Place place) {
      if (!begins_episode(view.rows, view.rows.header(place)) ||
          !unwanted(describe_episode(view.rows, place)))
        return;
      const uint64_t before = result.steps_dropped;
      walk_episode(view.rows, place, UINT64_MAX, [&](Place step, const RowHeader&) {
        result.steps_dropped += step.seq() >= root.live.head ? 1 : 0;
      });
      result.episodes_dropped += result.steps_dropped > before ? 1 : 0;
    });
  }
  result.steps_kept = view.catalog.size() - result.steps_dropped;
  if (options.dry_run || result.steps_dropped == 0) return result;
  if (result.episodes_dropped == 0) {
    Snapshot(view.catalog.file()).check_trees();
    commit_root(directory, view.catalog.file(), root);
    return result;
  }
  const auto keep = [&](Place place, const RowHeader& header, std::optional<bool> kept_previous) {
    if (place.seq() < root.live.head) return false;
    if (begins_episode(view.rows, header)) return !unwanted(describe_episode(view.rows, place));
    if (view.rows.find(header.previous).seq() >= root.live.head) return kept_previous.value_or(true);
    return !unwanted(describe_episode(view.rows, first_of_episode(view.rows, place)));
  };
  rewrite_store(view, root,
                {.keep = keep,
                 .masses = root.priorities ? &view.priorities.tree() : nullptr,
                 .progress = options.progress});
  return result;
}

}  // namespace

PruneResult prune(const Path& path, const PruneOptions& options) {
  require(options.keep_last || options.older_than || options.max_size || options.return_below ||
              options.shorter_than,
          "prune needs a rule: keep_last, older_than, max_size, return_below or shorter_than");
  require(options.older_than.value_or(0) >= 0, "older_than must not be negative, got {}",
          options.older_than.value_or(0));
  require(!std::isnan(options.return_below.value_or(0)), "return_below must be a number, got nan");
  return with_store(path, [&](const Path& directory) {
    for (;; check_interrupt()) {
      try {
        return prune_store(directory, options);
      } catch (const SegmentError& error) {
        // A dry run starts again if a live writer evicted what it was reading.
        if (Catalog(directory, {}).by_serial(error.serial) != nullptr) throw;
      }
    }
  });
}

}  // namespace replaydb
