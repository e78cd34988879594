#include "sampling/episodes.h"
#include "store/drawing.h"
#include "store/tour.h"

namespace replaydb {
namespace {

// What a View refers to. A forked child makes its Part anew, as it does its Connection. Thread-safe.
class ViewSource : public Sampler::Source {
 public:
  ViewSource(std::shared_ptr<Handle> handle, ViewOptions options)
      : handle_(std::move(handle)), options_(std::move(options)) {}
  ~ViewSource() override {
    const Made* made = made_;
    if (made != nullptr && made->generation == fork_generation()) delete made;
  }
  ViewSource(const ViewSource&) = delete;
  ViewSource& operator=(const ViewSource&) = delete;

  static ViewSource& of(const Sampler& view) { return static_cast<ViewSource&>(*view.source()); }

  // Runs `body(reading, members)`.
  auto read(auto&& body) {
    const auto store = handle_->connection();
    return store->readers.read([&](Reading& reading) {
      return part().with_members(reading, [&](Members members) { return body(reading, members); });
    });
  }
  // Before it is shared. A child then finds an episode whose named step has been evicted.
  void name_episodes_by_their_ends() { options_.episodes = part().episode_ids(); }
  ViewOptions options() { return {options_.where, part().episode_ids()}; }

  Batch draw(const Request& request) override {
    return replaydb::draw(*handle_->connection(), request, &part());
  }
  std::shared_ptr<const Tour> tour() override { return start_tour(handle_, &part()); }
  uint64_t size() override {
    return read([](const Reading& reading, Members members) { return members.in(reading.view()).size(); });
  }

  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) override {
    return handle_->update_priorities(ids, priorities);
  }
  bool takes_priorities(std::span<const double> priorities) override {
    return handle_->takes_priorities(priorities);
  }
  size_t update(const Revision& revision) override { return handle_->update(revision); }
  std::vector<Field> fields() override { return handle_->fields(); }
  void list_schemas(std::vector<SchemaRef>& schemas) override { handle_->list_schemas(schemas); }
  uint64_t replacements() override { return handle_->replacements(); }
  void each_store(int64_t n, const std::function<void(const ProvisionsRef&, int64_t)>& visit) override {
    handle_->each_store(n, visit);
  }

 private:
  struct Made {
    uint64_t generation;
    Part part;
  };

  // With no lock, which a fork could leave held. The parent's is left as it is.
  Part& part() {
    Made* made = made_;
    if (made != nullptr && made->generation == fork_generation()) return made->part;
    const auto store = handle_->connection();
    std::unique_ptr<Made> own(new Made{
        fork_generation(), Part(options_, store->budget, store->options.threads.value_or(store->cpus))});
    return made_.compare_exchange_strong(made, own.get()) ? own.release()->part : made->part;
  }

  const std::shared_ptr<Handle> handle_;
  ViewOptions options_;
  std::atomic<Made*> made_ = nullptr;
};

bool has_member(Rows& rows, RowRef place, const StepSet& members) {
  for (RowHeader header = rows.header(place); !members.contains(place.seq());) {
    if (rows.advance(place, header) == nullptr) return false;
  }
  return true;
}

}  // namespace

View Store::view(ViewOptions options) const {
  View made(std::make_shared<ViewSource>(Handle::of(*this).shared_from_this(), std::move(options)));
  made.source()->size();  // which tests the steps, and so reports a wrong clause now
  ViewSource::of(made).name_episodes_by_their_ends();
  return made;
}

ViewOptions View::options() const { return ViewSource::of(*this).options(); }

bool View::meets(const Episode& episode) const {
  return ViewSource::of(*this).read([&](Reading& reading, Members members) {
    const RowRef first = reading.rows().find_live(episode.first_id);
    return first && has_member(reading.rows(), first, *members.steps);
  });
}

std::optional<Episode> View::next_episode(const std::optional<Episode>& previous) const {
  std::optional<int64_t> passed = previous ? std::optional(previous->first_id) : std::nullopt;
  return ViewSource::of(*this).read([&](Reading& reading, Members members) -> std::optional<Episode> {
    Rows& rows = reading.rows();
    for (RowRef first; (first = find_next_episode(rows, passed));
         passed = rows.header(first).id, check_interrupt()) {
      if (members.steps->count(first.seq(), UINT64_MAX) == 0) break;
      if (has_member(rows, first, *members.steps)) return describe_episode(rows, first);
    }
    return {};
  });
}

}  // namespace replaydb
