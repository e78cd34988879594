#include "sampling/episode_search.h"

#include <map>

#include "base/waiting.h"
#include "snapshot/generation.h"

namespace replaydb {
namespace {

constexpr std::array<std::string_view, 3> kMatchNames = {"any", "all", "last"};

using NumbersByFirstSeq = std::map<uint64_t, uint64_t>;

std::optional<Episode> describe_if_met(Rows& rows, const RowRef& first, uint64_t number,
                                       const EpisodeCondition& condition) {
  Episode episode = describe_episode(rows, first, condition.members);
  episode.number = number;
  episode.where = condition.where;
  episode.match = condition.match;
  return episode.matches(condition.match.value_or(Match::any)) ? std::optional(episode) : std::nullopt;
}

// The first step of the first episode that begins at `seq` or later.
RowRef first_step_from(Rows& rows, uint64_t seq) {
  const Ranking live = rows.snapshot().live();
  for (uint64_t position = live.position_of(std::max(seq, rows.snapshot().begin_seq()));
       position < live.size(); ++position) {
    if (position % kRowsPerInterruptCheck == 0) check_interrupt();
    RowRef place = rows.at(live.seq_at(position));
    if (begins_episode(rows, rows.header(place))) return place;
  }
  return {};
}

NumbersByFirstSeq find_by_numbers(Rows& rows, std::vector<int64_t> numbers) {
  const auto count = static_cast<int64_t>(count_episodes(rows));
  for (int64_t& number : numbers) {
    if (number < -count || number >= count)
      fail<NotFoundError>("there is no episode {}: the store has {} episode{}", number, count,
                          count == 1 ? "" : "s");
    number += number < 0 ? count : 0;
  }
  std::ranges::sort(numbers);
  NumbersByFirstSeq found;
  uint64_t next_seq = 0;
  for (int64_t passed = 0; const int64_t number : numbers) {
    for (; passed <= number; ++passed) {
      const RowRef first = first_step_from(rows, next_seq);
      // The count comes from stored entries and drop records, and not from the rows.
      if (!first) fail<CorruptError>("the store counts more episodes than it has");
      next_seq = first.seq() + 1;
    }
    found[next_seq - 1] = number;
  }
  return found;
}

NumbersByFirstSeq find_by_ids(Rows& rows, std::span<const int64_t> ids) {
  NumbersByFirstSeq found;
  StepCollector walked;  // so that many ids of one episode cost one walk
  for (const int64_t id : ids) {
    const RowRef place = rows.find_live(id);
    if (!place || walked.contains(place.seq())) continue;
    const RowRef first = first_of_episode(rows, place);
    found[first.seq()] = 0;
    walk_episode(rows, first, UINT64_MAX,
                 [&](const RowRef& step, const RowHeader&) { walked.add(step.seq()); });
    check_interrupt();
  }
  uint64_t counted_end_seq = rows.snapshot().begin_seq();
  uint64_t count = 0;
  for (auto& [first_seq, number] : found)
    number = count += count_episodes(rows, std::exchange(counted_end_seq, first_seq), first_seq);
  return found;
}

}  // namespace

Match parse_match(std::string_view text) {
  const auto* found = std::ranges::find(kMatchNames, text);
  require(found != kMatchNames.end(), "match must be any, all or last, got {}", quote(text));
  return static_cast<Match>(found - kMatchNames.begin());
}

bool Episode::matches(Match how) const {
  if (how == Match::last) return last_step_matches;
  return unmatched_steps == 0 || (how == Match::any && unmatched_steps < length);
}

Episodes::Episodes(std::vector<Episode> listed)
    : next_([all = std::make_shared<const std::vector<Episode>>(std::move(listed)),
             index = size_t{0}]() mutable {
        return index < all->size() ? std::optional((*all)[index++]) : std::nullopt;
      }) {}

std::vector<int64_t> ids_to_drop(Episodes episodes, std::optional<Match> match) {
  std::vector<int64_t> ids;
  while (const auto episode = episodes.next()) {
    require(
        match || episode->match || episode->unmatched_steps == 0,
        "episode {} meets the condition in only {} of its {} steps, so nothing was dropped; say which steps "
        "must meet it: match=\"any\", \"all\" or \"last\" (--match)",
        episode->number, episode->length - episode->unmatched_steps, episode->length);
    // Both ends are listed, since either may be gone by now.
    if (episode->matches(match.value_or(Match::any)) && episode->matches(episode->match.value_or(Match::any)))
      ids.insert(ids.end(), {episode->first_id, episode->last_id});
  }
  return ids;
}

EpisodeCursor::EpisodeCursor(const std::optional<Episode>& previous) {
  if (!previous) return;
  passed_first_id_ = previous->first_id;
  next_seq_ = previous->first_seq + 1;
  generation_ = previous->tail.generation;
  next_number_ = previous->number + 1;
}

// The first step of the last episode that the cursor passed may have a new seq, after another handle's commit
// or a rewrite. If that step was evicted or dropped, its old seq still marks the place, but only within one
// generation.
void EpisodeCursor::follow(Rows& rows) {
  const Snapshot& snapshot = rows.snapshot();
  const RowRef passed = passed_first_id_ ? rows.find(*passed_first_id_) : RowRef{};
  // A wrong row could lie before the right one, and the cursor would then never reach the end.
  if (passed && std::cmp_not_equal(static_cast<uint64_t>(rows.header(passed).id), *passed_first_id_))
    fail_check(*passed.segment, "its ids are damaged");
  if (passed) next_seq_ = passed.seq() + 1;
  if (passed_first_id_ && generation_ != generation_id(snapshot)) {
    if (!passed && !began_with_clear(snapshot))
      fail<NotFoundError>(
          "the store was restored, pruned or compacted while its episodes were listed; start again");
    if (!passed) next_seq_ = 0;
    next_number_ = count_episodes(rows, 0, next_seq_);
  }
  generation_ = generation_id(snapshot);
}

std::optional<Episode> EpisodeCursor::next(Rows& rows, const EpisodeCondition& condition) {
  follow(rows);
  while (const RowRef first = first_step_from(rows, next_seq_)) {
    if (condition.members != nullptr && condition.members->count(first.seq(), UINT64_MAX) == 0) break;
    auto episode = describe_if_met(rows, first, next_number_, condition);
    passed_first_id_ = static_cast<int64_t>(rows.header(first).id);
    next_seq_ = first.seq() + 1;
    ++next_number_;
    if (episode) return episode;
  }
  return {};
}

std::vector<Episode> find_episodes(Rows& rows, const EpisodeOptions& options,
                                   const EpisodeCondition& condition) {
  NumbersByFirstSeq found =
      options.ids ? find_by_ids(rows, *options.ids) : find_by_numbers(rows, *options.numbers);
  if (options.ids && options.numbers) {
    const NumbersByFirstSeq numbered = find_by_numbers(rows, *options.numbers);
    std::erase_if(found, [&](const auto& item) { return !numbered.contains(item.first); });
  }
  std::vector<Episode> episodes;
  for (const auto& [first_seq, number] : found) {
    if (auto episode = describe_if_met(rows, rows.at(first_seq), number, condition))
      episodes.push_back(*episode);
    check_interrupt();
  }
  return episodes;
}

}  // namespace replaydb
