#include "sampling/draw.h"

#include "gather/episodes.h"
#include "sampling/joining.h"
#include "sampling/mismatches.h"
#include "sampling/n_step.h"
#include "sampling/offsets.h"
#include "write/byte_account.h"

namespace replaydb {
namespace {

// Runs `body` with the snapshot's masses locked, or with null if the handle draws uniformly or there is no
// step.
auto with_tree(Connection& store, ReadScope& scope, auto&& body) {
  if (!store.options.priority_alpha) return body(nullptr);
  return scope.with_priorities([&](const Priorities::Access& access) {
    return body(scope.snapshot().size() > 0 ? &access.tree() : nullptr);
  });
}

// What was drawn for a row that could not be read, because a commit deleted a segment meanwhile.
struct LostRow {
  size_t row;
  int64_t seq;                 // of its first step
  std::optional<uint64_t> id;  // of a step in a write buffer, whose seq may yet change
  float weight;
};

struct Attempt {
  Batch batch;
  std::vector<LostRow> lost;
  SchemaRef schema;
  uint64_t generation = 0;
};

// Where a draw's steps come from: all live ones, those of a part, or just these.
struct Choice {
  FilteredSteps* filtered = nullptr;
  std::optional<std::span<const int64_t>> seqs{};
  uint64_t seed = 0;
};

// One attempt at one draw. Its rows get the steps that an `earlier` one lost, where those are still live and,
// for windows, turn out to begin one.
class Draw {
 public:
  Draw(Connection& store, ReadScope& scope, const Request& request, Choice choice, const Attempt& earlier)
      : store_(store),
        scope_(scope),
        request_(request),
        choice_(choice),
        earlier_(earlier.lost),
        earlier_generation_(earlier.generation) {}

  Attempt run() {
    check_request();
    scope_.gatherer().leave_undecoded(request_.undecoded);
    batch_.ids = scope_.arrays().make(
        DType::int64, request_.length ? Shape{request_.n, *request_.length} : Shape{request_.n});
    batch_.weights = scope_.arrays().make(DType::float32, {request_.n});
    if (choice_.seqs) batch_.streams = scope_.arrays().make(DType::int64, batch_.ids.shape);
    if (choice_.seqs || request_.length)
      batch_.is_first = scope_.arrays().make(DType::boolean, batch_.ids.shape);
    scope_.use_threads(
        store_.options.threads.value_or(request_.workers != 0 ? request_.workers : store_.cpus));
    std::vector<LostRow> lost = request_.length ? draw_windows() : draw_steps();
    return {std::move(batch_), std::move(lost), std::move(schema_), scope_.snapshot().generation()};
  }

 private:
  [[nodiscard]] std::span<int64_t> seqs() const { return batch_.ids.as<int64_t>(); }

  std::vector<LostRow> draw_steps() {
    if (choice_.seqs) {
      std::ranges::copy(*choice_.seqs, seqs().begin());
    } else {
      select_steps(seqs(), batch_.weights.as<float>());
    }
    end_selection([&](size_t row, int64_t seq) {
      seqs()[row] = seq;
      return true;
    });
    // A single step that is lost keeps its seq.
    const bool keeps_seq = request_.n_step == 1 && plan_.shifted.empty();
    const std::vector<int64_t> starts(seqs().begin(), keeps_seq ? seqs().begin() : seqs().end());
    std::vector<size_t> lost =
        gather_n_step(scope_.worker_group(), scope_.gatherer(), scope_.arrays(),
                      {plan_.plain, static_cast<size_t>(request_.n_step), request_.gamma}, batch_);
    std::ranges::copy(
        gather_shifted(scope_.worker_group(), scope_.gatherer(), scope_.arrays(), plan_, starts, batch_),
        std::back_inserter(lost));
    return describe_lost(std::move(lost), starts.empty() ? seqs() : std::span(starts));
  }

  std::vector<LostRow> draw_windows() {
    constexpr size_t kMostKnownRows = 128 * kKiB;
    std::vector<const std::byte*> rows(seqs().size() <= kMostKnownRows ? seqs().size() : 0);
    // With room for starts that turn out too late.
    KeptRows kept(scope_.arrays(), scope_.worker_group().should_keep_rows() ? 2 * rows.size() : 0,
                  schema_->row_bytes);
    const WindowRule rule{static_cast<size_t>(*request_.length), request_.across_episodes, request_.pad};
    std::vector<int64_t> starts(request_.n);
    const Windows::Drawn drawn{starts, seqs(), batch_.weights.as<float>(), rows, kept};
    choice_.seqs ? scope_.windows().put_all(rule, *choice_.seqs, drawn) : select_windows(rule, drawn);
    end_selection([&](size_t row, int64_t seq) { return scope_.windows().put(rule, seq, drawn, row); });
    std::vector<size_t> unfollowed;
    for (size_t row = 0; row < starts.size(); ++row) {
      if (seqs()[row * rule.length] == kPadding) unfollowed.push_back(row);
    }
    const Shape& lead = batch_.ids.shape;
    batch_.mask = scope_.arrays().make(DType::boolean, lead);
    std::ranges::transform(seqs(), batch_.mask.as<bool>().begin(),
                           [](int64_t seq) { return seq != kPadding; });
    std::vector<size_t> lost;
    batch_.columns =
        scope_.gatherer().gather({seqs(), rows}, lead, plan_.plain, Gatherer::Outputs::of(batch_, &lost));
    for (size_t& step : lost) step /= rule.length;
    lost.insert(lost.end(), unfollowed.begin(), unfollowed.end());
    return describe_lost(std::move(lost), starts);
  }

  [[nodiscard]] std::vector<LostRow> describe_lost(std::vector<size_t> rows,
                                                   std::span<const int64_t> starts) const {
    std::ranges::sort(rows);
    std::vector<LostRow> lost;
    for (const size_t row : rows) {
      if (!lost.empty() && lost.back().row == row) continue;
      lost.push_back({row, starts[row], {}, batch_.weights.as<float>()[row]});
      if (std::cmp_greater_equal(starts[row], scope_.snapshot().committed_end_seq()))
        lost.back().id = static_cast<uint64_t>(scope_.rows().header(scope_.rows().at(starts[row])).id);
    }
    return lost;
  }

  void end_selection(const std::function<bool(size_t row, int64_t seq)>& put) {
    schedule_point("between selecting steps and reading them");
    if (choice_.seqs) {
      std::ranges::fill(batch_.weights.as<float>(), 1.0F);
      return;
    }
    if (store_.options.priority_alpha) weigh(batch_.weights.as<float>(), least_mass_, request_.beta);
    if (schema_ != scope_.snapshot().schema()) check_request();
    for (size_t row = 0; row < earlier_seqs_.size(); ++row) {
      if (earlier_seqs_[row] != kPadding && put(row, earlier_seqs_[row]))
        batch_.weights.as<float>()[row] = earlier_[row].weight;
    }
  }

  void find_earlier(Members members) {
    const Snapshot& snapshot = scope_.snapshot();
    earlier_seqs_.clear();
    for (const LostRow& lost :
         snapshot.generation() == earlier_generation_ ? earlier_ : std::span<const LostRow>()) {
      int64_t seq = lost.seq;
      if (lost.id) {
        const RowRef place = scope_.rows().find(*lost.id);
        seq = place ? static_cast<int64_t>(place.seq()) : kPadding;
      }
      const bool may_be_drawn =
          snapshot.is_live(seq) && (members.steps == nullptr || members.steps->contains(seq));
      earlier_seqs_.push_back(may_be_drawn ? seq : kPadding);
    }
  }

  void check_request() {
    schema_ = scope_.snapshot().schema();
    plan_ = FieldPlan(*schema_, request_.fields, request_.offsets, request_.samples());
    if (request_.n_step > 1 && schema_->complete()) {
      check_n_step(*schema_, plan_.plain, store_.options.fields);
      plan_.check_for_n_step(*schema_);
    }
    if (request_.n_step > 1 || request_.length > 1 || plan_.reads_neighbours())
      check_steps_are_joined(scope_.rows(), scope_.gatherer());
  }

  // Each selection starts from the seed, so only the last one counts.
  void select(auto&& choose) {
    const auto select_among = [&](Members members) {
      with_tree(store_, scope_, [&](const MassTree* tree) {
        if (tree != nullptr && choice_.filtered != nullptr)
          tree = &choice_.filtered->masses(*tree, scope_, members);
        scope_.accept_losses();
        const Selector selector(scope_.snapshot(), tree, members);
        Random random(choice_.seed);
        choose(selector, random);
        least_mass_ = selector.least_mass();
      });
      find_earlier(members);
    };
    if (choice_.filtered == nullptr) return select_among({});
    scope_.worker_group().accept_losses(nullptr);  // a part must test every step
    choice_.filtered->with_members(scope_, select_among);
  }

  void select_steps(std::span<int64_t> steps, std::span<float> masses) {
    select([&](const Selector& selector, Random& random) { selector.draw(random, steps, masses); });
  }

  // Following a start reads rows. So with priorities, more starts than needed are selected first, and
  // followed without the lock. It is held throughout only where valid starts are rare.
  void select_windows(const WindowRule& rule, const Windows::Drawn& out) {
    constexpr size_t kMostSpareStarts = kMiB;
    Windows& windows = scope_.windows();
    for (const size_t spares_each : {1, 15}) {
      if (!store_.options.priority_alpha) break;
      const size_t spares = rule.pad ? 0 : std::min(spares_each * (out.masses.size() + 8), kMostSpareStarts);
      std::vector<int64_t> starts(out.masses.size() + spares);
      std::vector<float> start_masses(starts.size());
      select_steps(starts, start_masses);
      if (windows.draw_among(rule, starts, start_masses, out)) return;
    }
    const auto draw_with = [&](Windows::Listing listing) {
      bool drawn = false;
      select([&](const Selector& selector, Random& random) {
        drawn = windows.draw(rule, selector, random, out, listing);
      });
      return drawn;
    };
    if (store_.options.priority_alpha) {
      if (draw_with(Windows::Listing::only_prepared)) return;
      windows.list().prepare(rule);  // without the lock, where Ctrl-C can end it
    }
    draw_with(Windows::Listing::any);
  }

  Connection& store_;
  ReadScope& scope_;
  const Request& request_;
  Choice choice_;
  std::span<const LostRow> earlier_;
  uint64_t earlier_generation_;
  std::vector<int64_t> earlier_seqs_;  // padding for those that must be drawn anew
  SchemaRef schema_;
  FieldPlan plan_;
  double least_mass_ = 1;
  Batch batch_;
};

// A large batch can take longer than a fast writer needs to delete some of its segments, so only those rows
// are read again. The ones whose steps were evicted are drawn anew, from the store as it then is.
Batch draw_whole(Connection& store, const Request& request, FilteredSteps* from, uint64_t seed) {
  const auto attempt = [&](const Request& filtered, uint64_t part_seed, const Attempt& earlier) {
    return store.readers.read(
        [&](ReadScope& scope) { return Draw(store, scope, filtered, {from, {}, part_seed}, earlier).run(); });
  };
  Attempt whole = attempt(request, seed, {});
  for (uint64_t round = 0; !whole.lost.empty(); ++round) {
    check_interrupt();
    Request rest = request;
    rest.n = std::ssize(whole.lost);
    Attempt filtered = attempt(rest, Random::derive(seed, round), whole);
    if (filtered.generation != whole.generation || filtered.schema != whole.schema) {
      whole = filtered = {};
      whole = attempt(request, seed, {});
      continue;
    }
    std::vector<size_t> rows(whole.lost.size());
    std::ranges::transform(whole.lost, rows.begin(), &LostRow::row);
    replace_rows(store.budget->arrays(), whole.batch, rows, filtered.batch);
    for (LostRow& lost : filtered.lost) lost.row = rows[lost.row];
    whole.lost = std::move(filtered.lost);
  }
  return std::move(whole.batch);
}

}  // namespace

Batch draw(Connection& store, const Request& request, FilteredSteps* filtered) {
  // A shard draws for many handles, each of which keeps this rule itself.
  if (!store.options.priority_alpha && store.priorities.updates_made() > 0 && request.undecoded == nullptr) {
    fail<SchemaError>(
        "this handle has updated priorities, but would draw uniformly; open store {} with priority_alpha={}, "
        "or draw from a second handle",
        quote(store.directory.native()),
        store.readers.committed()->root.priorities.value_or(PrioritySettings()).alpha);
  }
  const auto taken = request.seed ? std::nullopt : std::optional(store.seeds.take());
  const uint64_t seed = taken ? taken->derived() : *request.seed;
  Batch batch;
  try {
    batch = draw_whole(store, request, filtered, seed);
  } catch (...) {
    if (taken) store.seeds.put_back(*taken);
    throw;
  }
  note_draw(store, request.samples());
  return batch;
}

Batch read_chosen(Connection& store, ReadScope& scope, Request request, std::span<const int64_t> seqs) {
  request.n = std::ssize(seqs);
  return Draw(store, scope, request, {.seqs = seqs}, {}).run().batch;
}

void note_draw(Connection& store, uint64_t samples) {
  store.index.activity.sampled += samples;
  store.readers.fit_cache();
  store.index.publish(store.locks);
}

Batch gather(Connection& store, ReadScope& scope, Array seqs, const FieldNames& fields,
             const Offsets& offsets) {
  const FieldPlan plan(*scope.snapshot().schema(), fields, offsets, seqs.size());
  if (plan.reads_neighbours()) check_steps_are_joined(scope.rows(), scope.gatherer());
  Batch batch;
  batch.ids = std::move(seqs);
  batch.streams = scope.arrays().make(DType::int64, batch.ids.shape);
  batch.weights = scope.arrays().make(DType::float32, batch.ids.shape);
  batch.is_first = scope.arrays().make(DType::boolean, batch.ids.shape);
  std::ranges::fill(batch.weights.as<float>(), 1.0F);
  const auto ids = batch.ids.as<int64_t>();
  scope.use_threads(store.options.threads.value_or(store.cpus));
  const std::vector<int64_t> starts(ids.begin(), offsets.empty() ? ids.begin() : ids.end());
  batch.columns = scope.gatherer().gather({ids}, batch.ids.shape, plan.plain, Gatherer::Outputs::of(batch));
  gather_shifted(scope.worker_group(), scope.gatherer(), scope.arrays(), plan, starts, batch);
  return batch;
}

Masses total_masses(Connection& store, ReadScope& scope) {
  return with_tree(store, scope, [&](const MassTree* tree) {
    const uint64_t steps = scope.snapshot().size();
    const double total = tree != nullptr ? tree->total() : static_cast<double>(steps);
    const double least = total == 0 ? 0 : tree != nullptr ? tree->least() : 1;
    return Masses{steps, total, least, store.priorities.largest(scope.snapshot().committed())};
  });
}

double total_window_mass(Connection& store, ReadScope& scope, const WindowRule& rule) {
  return with_tree(store, scope, [&](const MassTree* tree) {
    const double total = tree != nullptr ? tree->total() : static_cast<double>(scope.snapshot().size());
    if (rule.pad || rule.length == 1 || total == 0) return total;
    return scope.windows().list().total_mass(rule, Selector(scope.snapshot(), tree));
  });
}

Stats stats(Connection& store) {
  Stats figures = store.readers.read([&](ReadScope& scope) {
    const Masses masses = total_masses(store, scope);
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
  store.readers.fit_cache();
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
