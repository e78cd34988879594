// prune(), which removes steps by rule. It edits the store in place if only the oldest steps or named
// episodes go, and otherwise rewrites the data file.

#include "base/waiting.h"
#include "gather/episodes.h"
#include "maintenance/new_file.h"
#include "maintenance/size_limit.h"
#include "sampling/mismatches.h"
#include "updates/update_writer.h"
#include "write/episode_dropper.h"

namespace replaydb {
namespace {

// Commits a change, and then deletes the values that the change has freed.
void commit_in_place(const Path& directory, const File& data, const std::function<void(Edit&)>& change) {
  GarbageCollector collector;
  const auto commit = [&](bool first) {
    Edit edit(data, LmdbReader(data).root(), collector);
    if (first) change(edit);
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

// Rewrites the packs without the blobs of steps that are gone. This only saves space, so it gives up on a
// full disk.
void free_dead_blobs(Scanner& scanner, std::span<const uint64_t> packs) {
  try {
    for (size_t done = 0; !packs.empty(); packs = packs.subspan(done)) {
      scanner.refresh();
      commit_in_place(scanner.snapshot().directory(), scanner.snapshot().file(),
                      [&](Edit& edit) { done = rewrite_packs(edit, scanner.rows().updates(), packs); });
    }
  } catch (const DiskFullError&) {
    keep_reserve(scanner.snapshot().directory());
  }
}

// Applies the rules that look at a step or its episode. It must see each live step, in the order of arrival.
class StepFilter {
 public:
  StepFilter(Rows& rows, const PruneOptions& options, const StepSet& named, uint64_t begin_seq, double now)
      : rows_(rows),
        named_(named),
        options_(options),
        begin_seq_(begin_seq),
        cutoff_(now - options.older_than.value_or(kForever) + 1 / kRowTicksPerSecond) {}

  bool keeps(const RowRef& place, const RowHeader& header) {
    const bool goes_anyway = place.seq() < begin_seq_ || header.unix_time() < cutoff_;
    if (!options_.return_below && !options_.shorter_than && !options_.episodes) return !goes_anyway;
    const auto previous = unwanted_.extract(header.previous);
    const bool begins = begins_episode(rows_, header);
    if (begins ? !named_.contains(place.seq()) && !is_unwanted(describe_episode(rows_, place)) : !previous)
      return !goes_anyway;
    const bool counted = !begins && previous.mapped();
    episodes_dropped_ += counted || goes_anyway ? 0 : 1;
    if (!header.is_last) unwanted_[header.id] = counted || !goes_anyway;
    return false;
  }

  [[nodiscard]] uint64_t episodes_dropped() const { return episodes_dropped_; }

 private:
  [[nodiscard]] bool is_unwanted(const Episode& episode) const {
    return episode.ending != Ending::open &&
           (episode.total_reward < options_.return_below.value_or(-INFINITY) ||
            episode.length < options_.shorter_than.value_or(0));
  }

  Rows& rows_;
  const StepSet& named_;  // the steps of the options' episodes
  const PruneOptions& options_;
  uint64_t begin_seq_;
  double cutoff_;
  // Unwanted episodes, by the id of their last step so far, and whether `episodes_dropped_` counts them yet.
  std::unordered_map<uint64_t, bool> unwanted_;
  uint64_t episodes_dropped_ = 0;
};

PruneResult prune_store(const Path& directory, const PruneOptions& options) {
  std::optional<SoleAccess> access;
  if (!options.dry_run) access.emplace(directory);
  Scanner scanner(directory);
  if (options.return_below && scanner.snapshot().schema()->complete() &&
      scanner.snapshot().schema()->rewards.empty()) {
    fail<SchemaError>("return_below needs a reward, but the fields are {}",
                      scanner.snapshot().schema()->list_names());
  }
  if (options.shorter_than || options.return_below)
    check_steps_are_joined(scanner.cache(), scanner.snapshot());
  const SizePlan size = options.max_size ? plan_size(scanner, *options.max_size) : SizePlan();
  Root root = scanner.snapshot().root();
  root.live.begin_seq =
      first_kept(scanner.snapshot().dropped(), std::max(root.live.begin_seq, size.begin_seq),
                 root.live.end_seq, options.keep_last);
  const double now = unix_seconds();
  const EpisodeDropper dropper(scanner.rows(), options.episodes.value_or(std::vector<int64_t>()));
  const auto kept_in_place = [&] {
    return Ranking(dropper.dropped(), Ranking::Of::others, root.live.begin_seq, root.live.end_seq).size();
  };
  PruneResult result{.steps_kept = kept_in_place()};
  // Times need not ascend: merges, shared writers and a clock that is set back all mix them.
  if (options.older_than || options.return_below || options.shorter_than || options.episodes) {
    StepFilter filter(scanner.rows(), options, dropper.dropped(), root.live.begin_seq, now);
    result.steps_kept = 0;
    scanner.each_row(options.progress, [&](const RowRef& place) {
      result.steps_kept += filter.keeps(place, scanner.rows().header(place)) ? 1 : 0;
      if (result.steps_kept == 0) root.live.begin_seq = std::max(root.live.begin_seq, place.seq() + 1);
    });
    result.episodes_dropped = filter.episodes_dropped();
  }
  result.steps_dropped = scanner.snapshot().size() - result.steps_kept;
  if (options.dry_run || (result.steps_dropped == 0 && !size.must_rewrite && size.packs.empty()))
    return result;
  check_before_writing(LmdbReader(scanner.snapshot().file()));
  if (result.steps_kept == kept_in_place() && !size.must_rewrite) {
    commit_in_place(directory, scanner.snapshot().file(), [&](Edit& edit) {
      edit.root.writers.clear();
      edit.root.live.begin_seq = root.live.begin_seq;
      dropper.write(edit);
    });
    free_dead_blobs(scanner, size.packs);
    return result;
  }
  StepFilter filter(scanner.rows(), options, dropper.dropped(), root.live.begin_seq, now);
  const auto keep = [&](const RowRef& place, const RowHeader& header) { return filter.keeps(place, header); };
  rewrite_store(scanner, root, {.keep = keep, .progress = options.progress});
  return result;
}

}  // namespace

PruneResult prune(const Path& path, const PruneOptions& options) {
  require(options.keep_last || options.older_than || options.max_size || options.return_below ||
              options.shorter_than || options.episodes,
          "prune needs a rule: keep_last, older_than, max_size, return_below, shorter_than or episodes");
  require(options.older_than.value_or(0) >= 0, "older_than must not be negative, got {}",
          options.older_than.value_or(0));
  require(!std::isnan(options.return_below.value_or(0)), "return_below must be a number, got nan");
  return with_store(path, [&](const Path& directory) {
    for (;; check_interrupt()) {
      try {
        return prune_store(directory, options);
      } catch (const ValueCheckError& error) {
        // A dry run starts again if a live writer evicted what it was reading.
        if (StateLoader(directory, {}).is_damage(error)) throw;
      } catch (const StaleSnapshot&) {
        continue;
      }
    }
  });
}

}  // namespace replaydb
