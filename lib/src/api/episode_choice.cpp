#include "api/episode_choice.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "base/numbers.h"
#include "base/waiting.h"
#include "sampling/clause_text.h"

namespace replaydb {
namespace {

void include_in(EpisodeSummary& summary, const Episode& episode) {
  summary.shortest = summary.count == 0 ? episode.length : std::min(summary.shortest, episode.length);
  summary.longest = std::max(summary.longest, episode.length);
  summary.steps += episode.length;
  ++summary.count;

  const double value = episode.total_reward;
  if (!std::isfinite(value)) return;
  summary.mean_return += (value - summary.mean_return) / static_cast<double>(++summary.finite_returns);
  // A tie goes to the newest episode, which a running trainer evicts last.
  if (!summary.best || value >= summary.best->total_reward) summary.best = episode;
  if (!summary.worst || value <= summary.worst->total_reward) summary.worst = episode;
}

Episodes walk_with(EpisodeWalk walk, const Store& store, const char* label, Episodes episodes) {
  return walk != nullptr ? walk(store, label, std::move(episodes))
                         : present_episodes(store, std::move(episodes));
}

}  // namespace

EpisodeSummary summarize_episodes(Episodes episodes) {
  EpisodeSummary all;
  EpisodeSummary complete;
  complete.complete_only = true;
  while (const auto episode = episodes.next()) {
    include_in(all, *episode);
    if (episode->complete) include_in(complete, *episode);
  }
  return complete.count > 0 ? complete : all;
}

Episodes present_episodes(const Store& store, Episodes episodes) {
  // A fast writer must not keep the walk going for ever.
  return Episodes([total = store.stats().episodes, episodes = std::move(episodes)]() mutable {
    check_interrupt();
    const auto episode = episodes.next();
    return episode && episode->number < total ? episode : std::nullopt;
  });
}

Episode find_named_episode(const Store& store, const std::string& name, EpisodeWalk walk) {
  std::optional<Episode> found;
  if (name == "best" || name == "worst") {
    const EpisodeSummary summary =
        summarize_episodes(walk_with(walk, store, "Reading episodes", store.episodes()));
    found = name == "best" ? summary.best : summary.worst;
  } else {
    found = store.episodes({.numbers = std::vector{parse_index(name)}}).next();
  }
  if (!found) fail<NotFoundError>("the store has no episode '{}'", name);
  return *found;
}

std::string parse_episode_name(std::string_view text) {
  try {
    if (text != "best" && text != "worst") parse_index(text);
  } catch (const std::invalid_argument&) {
    throw std::invalid_argument(fmt::format("expected a number, 'best' or 'worst', got '{}'", text));
  }
  return std::string(text);
}

Episodes episodes_where(const Store& store, const EpisodeChoice& choice) {
  EpisodeOptions options{.match = choice.match};
  for (const std::string& text : choice.where) {
    try {
      options.where.push_back(parse_clause(text, store.fields()));
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format("--where '{}': {}", text, error.what()));
    }
  }
  try {
    return store.episodes(options);
  } catch (const SchemaError& error) {
    fail<WhereError>("--where: {}", error.what());
  }
}

Episodes choose_episodes(const Store& store, const EpisodeChoice& choice, EpisodeWalk walk) {
  require(!choice.match || !choice.where.empty(), "--match requires --where");
  std::map<uint64_t, Episode> named;
  for (const std::string& name : choice.episodes) {
    const Episode episode = find_named_episode(store, parse_episode_name(name), walk);
    named.emplace(episode.first_seq, episode);
  }
  Episodes matching = choice.where.empty() && !named.empty()
                          ? Episodes(std::vector<Episode>())
                          : walk_with(walk, store, "Searching", episodes_where(store, choice));
  // Merges the two series by putting one matching episode at a time among the named episodes. If an episode
  // is in both, the matching copy wins, since only that copy says which steps meet the condition.
  return Episodes([waiting = std::move(named), matching = std::move(matching), needs_next = true,
                   last_match = UINT64_MAX]() mutable -> std::optional<Episode> {
    if (const auto episode = std::exchange(needs_next, false) ? matching.next() : std::nullopt) {
      last_match = episode->first_seq;
      waiting.insert_or_assign(last_match, *episode);
    }
    if (waiting.empty()) return {};
    const auto first = waiting.extract(waiting.begin());
    needs_next = first.key() == last_match;
    return first.mapped();
  });
}

}  // namespace replaydb
