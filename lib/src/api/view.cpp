// The public View, and the Store's calls that filter steps with one: view(), episodes() and drop_episodes().

#include "api/editing.h"
#include "sampling/draw.h"
#include "sampling/episode_search.h"
#include "sampling/fixed_steps.h"
#include "sampling/per_process.h"

namespace replaydb {
namespace {

// What a View refers to. It owns the FilteredSteps, which a forked child builds anew, as the child does its
// Connection. Thread-safe.
class ViewSource : public Sampler::Source, public std::enable_shared_from_this<ViewSource> {
 public:
  ViewSource(std::shared_ptr<Handle> handle, ViewOptions options)
      : handle_(std::move(handle)),
        where_(options.where.empty() ? nullptr : std::make_shared<const std::vector<Clause>>(options.where)),
        filtered_(make_filtered(std::move(options))) {}

  static ViewSource& of(const Sampler& view) { return static_cast<ViewSource&>(*view.source()); }

  // Runs `body(scope, members)`, where `members` are the view's steps in the scope's snapshot.
  auto read(auto&& body) {
    const auto store = handle_->connection();
    return store->readers.read([&](ReadScope& scope) {
      return filtered()->with_members(scope, [&](Members members) { return body(scope, members); });
    });
  }
  // Runs `body(rows, condition)`, where a step meets the condition if it is in the view.
  auto search(std::optional<Match> match, auto&& body) {
    return read([&](ReadScope& scope, Members members) {
      return body(scope.rows(), EpisodeCondition{members.steps, where_, match});
    });
  }
  ViewOptions options() {
    return read([&](const ReadScope&, Members) { return filtered()->options(); });
  }

  Batch draw(const Request& request) override {
    return replaydb::draw(handle_->connection()->sampling, request, filtered());
  }
  std::shared_ptr<const FixedSteps> fixed_steps(uint64_t last) override {
    return FixedStoreSteps::of(shared_from_this(), last);
  }
  FilteredSteps* filtered() override {
    return &filtered_.get([&](const FilteredSteps& inherited) { return make_filtered(inherited.options()); });
  }
  uint64_t size() override {
    return read([](const ReadScope& scope, Members members) { return members.in(scope.snapshot()).size(); });
  }

  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) override {
    return handle_->update_priorities(ids, priorities);
  }
  bool takes_priorities(std::span<const double> priorities) override {
    return handle_->takes_priorities(priorities);
  }
  size_t update(const UpdateRequest& request) override { return handle_->update(request); }
  std::vector<Field> fields() override { return handle_->fields(); }
  void list_schemas(std::vector<SchemaRef>& schemas) override { handle_->list_schemas(schemas); }
  uint64_t replacements() override { return handle_->replacements(); }
  void each_store(int64_t n, uint64_t last, const StoreVisitor& visit) override {
    handle_->each_store(n, last, visit);
  }

 private:
  std::unique_ptr<FilteredSteps> make_filtered(ViewOptions options) {
    const auto store = handle_->connection();
    return std::make_unique<FilteredSteps>(std::move(options), store->budget, store->threads());
  }

  const std::shared_ptr<Handle> handle_;
  const std::shared_ptr<const std::vector<Clause>> where_;  // null if the view has no clauses
  PerProcess<FilteredSteps> filtered_;
};

// Returns the episodes that repeated calls of `next_episode(previous)` find.
Episodes series_of(auto next_episode) {
  return Episodes([next_episode = std::move(next_episode), previous = std::optional<Episode>()]() mutable {
    auto found = next_episode(previous);
    if (found) previous = found;
    return found;
  });
}

// An open episode may have gained steps since a condition chose it, such as the step that reached the goal.
// This tests the new steps too, and updates the episode's length and its counts of matches.
void test_later_steps(const Store& store, Episode& episode) {
  if (episode.ending != Ending::open || !episode.where) return;
  const bool has_grown = connection_of(store)->readers.read([&](ReadScope& scope) {
    const RowRef last = scope.rows().find_live(episode.last_id);
    return last && walk_episode(scope.rows(), last, 2, [](const RowRef&, const RowHeader&) {}) == 2;
  });
  if (!has_grown) return;
  const View own = store.view({*episode.where, std::vector{episode}});
  ViewSource::of(own).read([&](ReadScope& scope, Members members) {
    Rows& rows = scope.rows();
    const RowRef last = rows.find_live(episode.last_id);
    if (!last) return;
    const Episode now = describe_episode(rows, first_of_episode(rows, last), members.steps);
    episode.length = now.length;
    episode.unmatched_steps = now.unmatched_steps;
    episode.last_step_matches = now.last_step_matches;
  });
}

}  // namespace

uint64_t Store::drop_episodes(Episodes episodes, std::optional<Match> match) const {
  const Episodes as_they_are_now([&] {
    auto episode = episodes.next();
    if (episode) test_later_steps(*this, *episode);
    return episode;
  });
  const std::vector<int64_t> ids = ids_to_drop(as_they_are_now, match);
  return replaydb::drop_episodes(*connection_of(*this), ids);
}

View Store::view(ViewOptions options) const {
  View made(std::make_shared<ViewSource>(Handle::of(*this).shared_from_this(), std::move(options)));
  made.source()->size();  // This tests the steps, so that a wrong clause is reported now.
  return made;
}

Episodes Store::episodes(const EpisodeOptions& options) const {
  if (options.ids) check_id_tags(*options.ids);
  const bool is_named = options.ids || options.numbers;
  if (!options.where.empty()) {
    const View matching = view({.where = options.where});
    if (!is_named) return matching.episodes(options.match);
    return ViewSource::of(matching).search(options.match, [&](Rows& rows, const EpisodeCondition& condition) {
      return find_episodes(rows, options, condition);
    });
  }
  if (!is_named)
    return series_of([store = *this](const auto& previous) { return store.next_episode(previous); });
  return connection_of(*this)->readers.read(
      [&](ReadScope& scope) { return find_episodes(scope.rows(), options); });
}

ViewOptions View::options() const { return ViewSource::of(*this).options(); }

bool View::meets(const Episode& episode, Match match) const {
  return ViewSource::of(*this).read([&](ReadScope& scope, Members members) {
    const RowRef first = scope.rows().find_live(episode.first_id);
    return first && describe_episode(scope.rows(), first, members.steps).matches(match);
  });
}

std::optional<Episode> View::next_episode(const std::optional<Episode>& previous,
                                          std::optional<Match> match) const {
  EpisodeCursor cursor(previous);
  return ViewSource::of(*this).search(
      match, [&](Rows& rows, const EpisodeCondition& condition) { return cursor.next(rows, condition); });
}

Episodes View::episodes(std::optional<Match> match) const {
  return series_of(
      [view = *this, match](const auto& previous) { return view.next_episode(previous, match); });
}

}  // namespace replaydb
