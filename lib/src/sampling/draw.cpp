#include "sampling/draw.h"

#include <unordered_set>

#include "sampling/joining.h"
#include "sampling/mismatches.h"
#include "sampling/n_step.h"
#include "sampling/offsets.h"

namespace replaydb {
namespace {

// Runs `body(tree)` with the priorities locked. The tree is null if the snapshot has no step. If the handle
// draws uniformly, the tree is null and no lock is taken.
auto with_tree(SamplingContext& context, ReadScope& scope, auto&& body) {
  if (!context.resources.options.priority_alpha) return body(nullptr);
  return scope.with_priorities([&](const Priorities::Access& access) {
    return body(scope.snapshot().size() > 0 ? &access.tree() : nullptr);
  });
}

// Runs `body(selector)` under the locks that selecting needs, which may move `scope` on to a newer snapshot.
void with_selector(SamplingContext& context, ReadScope& scope, FilteredSteps* filtered, uint64_t last,
                   auto&& body) {
  with_members_of(filtered, scope, [&](Members members) {
    with_tree(context, scope, [&](const MassTree* tree) {
      if (tree != nullptr && filtered != nullptr) tree = &filtered->masses(*tree, scope, members);
      body(Selector(scope.snapshot(), tree, members, last));
    });
  });
}

WindowRule window_rule(const Request& request) {
  return {static_cast<size_t>(*request.length), request.across_episodes, request.pad};
}

using IdSet = std::unordered_set<int64_t>;

// Where a draw's steps come from: exactly `seqs`, or the view's steps in `filtered`, or else all live steps.
struct Choice {
  FilteredSteps* filtered = nullptr;
  std::optional<Array> seqs{};
  Random random{0};
  const IdSet* taken = nullptr;  // without replacement: the steps of the batch's earlier pieces
};

// One attempt at one draw, in the scope's snapshot: it selects the steps, and has them gathered into a batch.
class Draw {
 public:
  Draw(SamplingContext& context, ReadScope& scope, const Request& request, Choice choice)
      : context_(context), scope_(scope), request_(request), choice_(std::move(choice)) {}

  Batch run() {
    check_request();
    scope_.gatherer().leave_undecoded(request_.undecoded);
    batch_.ids = request_.length ? scope_.arrays().make(DType::int64, {request_.n, *request_.length})
                 : choice_.seqs  ? *choice_.seqs
                                 : scope_.arrays().make(DType::int64, {request_.n});
    batch_.weights = scope_.arrays().make(DType::float32, {request_.n});
    if (choice_.seqs) batch_.streams = scope_.arrays().make(DType::int64, batch_.ids.shape);
    if (choice_.seqs || request_.length)
      batch_.is_first = scope_.arrays().make(DType::boolean, batch_.ids.shape);
    scope_.use_threads(context_.resources.threads(request_.workers), plan_.resized.buffer_bytes());
    request_.length ? draw_windows() : draw_steps();
    return std::move(batch_);
  }

  // After run(): the random numbers that the selection has not used.
  [[nodiscard]] const Random& rest_of_random() const { return random_; }

 private:
  [[nodiscard]] std::span<int64_t> seqs() const { return batch_.ids.as<int64_t>(); }

  void draw_steps() {
    if (!choice_.seqs)
      request_.replace ? select_steps(seqs(), batch_.weights.as<float>()) : select_distinct();
    end_selection();
    // Gathering replaces the seqs by ids.
    const std::vector<int64_t> starts(seqs().begin(), plan_.shifted.empty() ? seqs().begin() : seqs().end());
    if (request_.has_discounts)
      batch_.discount = one_step_discounts(*schema_, scope_.arrays(), seqs().size(), request_.gamma);
    if (request_.n_step == 1) {
      Gatherer::Outputs outputs = Gatherer::Outputs::of(batch_);
      if (request_.longest_values > 0) outputs.most_variable_bytes = request_.longest_values * seqs().size();
      batch_.columns = scope_.gatherer().gather({seqs()}, batch_.ids.shape, plan_.plain, outputs);
    } else {
      gather_n_step(scope_.worker_group(), scope_.gatherer(), scope_.arrays(),
                    {plan_.plain, static_cast<size_t>(request_.n_step), request_.gamma}, batch_);
    }
    gather_shifted(scope_.worker_group(), scope_.gatherer(), scope_.arrays(), plan_, starts, batch_);
  }

  void draw_windows() {
    constexpr size_t kMaxKnownRows = 128 * kKiB;
    std::vector<const std::byte*> rows(seqs().size() <= kMaxKnownRows ? seqs().size() : 0);
    // Twice the rows leave room for starts that turn out to be too late in their episodes.
    KeptRows kept(scope_.arrays(), scope_.worker_group().should_keep_rows() ? 2 * rows.size() : 0,
                  schema_->row_bytes);
    const WindowRule rule = window_rule(request_);
    const Windows::Drawn drawn{seqs(), batch_.weights.as<float>(), rows, kept};
    choice_.seqs ? scope_.windows().fill_padded(rule, choice_.seqs->as<int64_t>(), drawn)
                 : select_windows(rule, drawn);
    end_selection();
    const Shape& lead = batch_.ids.shape;
    batch_.mask = scope_.arrays().make(DType::boolean, lead);
    std::ranges::transform(seqs(), batch_.mask.as<bool>().begin(),
                           [](int64_t seq) { return seq != kPadding; });
    batch_.columns =
        scope_.gatherer().gather({seqs(), rows}, lead, plan_.plain, Gatherer::Outputs::of(batch_));
  }

  // Turns the masses of the selected steps into their importance weights.
  void end_selection() {
    schedule_point("between selecting steps and reading them");
    if (choice_.seqs || !request_.replace) {
      std::ranges::fill(batch_.weights.as<float>(), 1.0F);
    } else if (context_.resources.options.priority_alpha) {
      weigh(batch_.weights.as<float>(), std::min(least_mass_, request_.least_mass), request_.beta);
    }
    // Selecting may have moved the scope on to a newer snapshot.
    if (schema_ != scope_.snapshot().schema()) check_request();
    if (!request_.resize.empty()) scope_.gatherer().resize_by(&plan_.resized);
  }

  void check_request() {
    schema_ = scope_.snapshot().schema();
    plan_ = FieldPlan(*schema_, request_);
    if (request_.n_step > 1 && schema_->complete()) {
      check_n_step(*schema_, plan_.plain, context_.resources.options.fields);
      plan_.check_for_n_step(*schema_);
    }
    if (request_.n_step > 1 || request_.length > 1 || plan_.reads_neighbours())
      check_steps_are_joined(scope_.rows(), scope_.gatherer());
  }

  // Runs `choose(selector, random)`. Each call starts from the seed, so only the last call decides the batch.
  void select(auto&& choose, uint64_t distinct = 1) {
    with_selector(context_, scope_, choice_.filtered, request_.last, [&](const Selector& selector) {
      selector.check_not_empty(distinct);
      random_ = choice_.random;
      choose(selector, random_);
      least_mass_ = selector.least_mass();
    });
  }

  void select_distinct() {
    const IdSet& taken = *choice_.taken;
    const auto is_taken = [&](uint64_t seq) {
      Rows& rows = scope_.rows();
      return !taken.empty() && taken.contains(static_cast<int64_t>(rows.header(rows.at(seq)).id));
    };
    select(
        [&](const Selector& selector, Random& random) { selector.draw_distinct(random, seqs(), is_taken); },
        taken.size() + request_.n);
  }

  void select_steps(std::span<int64_t> steps, std::span<float> masses) {
    select([&](const Selector& selector, Random& random) { selector.draw(random, steps, masses); });
  }

  // Following a start reads rows. So a prioritized draw first selects more starts than it needs, and follows
  // them without the priorities' lock. The lock is held throughout only where valid starts are rare.
  void select_windows(const WindowRule& rule, const Windows::Drawn& out) {
    constexpr size_t kMaxSpareStarts = kMiB;
    Windows& windows = scope_.windows();
    for (const size_t spares_each : {1, 15}) {
      if (!context_.resources.options.priority_alpha) break;
      const size_t spares = rule.pad ? 0 : std::min(spares_each * (out.masses.size() + 8), kMaxSpareStarts);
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
    if (context_.resources.options.priority_alpha) {
      if (draw_with(Windows::Listing::only_prepared)) return;
      windows.list().prepare(rule);  // without the lock, so that Ctrl-C can end the listing
    }
    draw_with(Windows::Listing::any);
  }

  SamplingContext& context_;
  ReadScope& scope_;
  const Request& request_;
  Choice choice_;
  Random random_ = choice_.random;
  SchemaRef schema_;
  FieldPlan plan_;
  double least_mass_ = 1;
  Batch batch_;
};

// Draws a batch whole, or in pieces if commits keep overtaking the attempts. A large batch can take longer
// than a fast writer needs to delete some of its segments, so it might never be read from one snapshot.
//
// A failed attempt uses up no random numbers: the next attempt begins with the same ones, and a piece goes on
// where the last piece stopped. Otherwise the draw would be biased against the steps whose segments are
// rewritten.
class PiecewiseDraw {
 public:
  PiecewiseDraw(SamplingContext& context, const Request& request, FilteredSteps* filtered, uint64_t seed)
      : context_(context), request_(request), filtered_(filtered), seed_(seed) {}

  Batch run() {
    Batch whole;
    Origin first_origin;
    for (int64_t done = 0;; check_interrupt()) {
      Batch piece = draw_piece(request_.n - done);
      const int64_t rows = piece.ids.shape[0];
      if (rows == request_.n) return piece;
      if (done == 0) first_origin = origin_;
      if (origin_ != first_origin) {
        whole = {};
        done = 0;
        taken_.clear();
        random_ = Random(seed_);
        continue;
      }
      copy_piece(context_.resources.budget->arrays(), piece, done, rows, request_.n, whole);
      if ((done += rows) == request_.n) return whole;
      if (!request_.replace) taken_.insert(piece.ids.as<int64_t>().begin(), piece.ids.as<int64_t>().end());
    }
  }

 private:
  // All pieces of a batch must be of one generation, and have the same fields.
  using Origin = std::pair<uint64_t, SchemaRef>;

  Batch draw_piece(int64_t missing) {
    // One failure is usual. While nobody adds steps, a commit may only have rewritten a segment, and windows
    // must then be drawn whole to give their seed's batch.
    constexpr int kAttemptsWhileAdding = 2;
    constexpr int kAttempts = 8;
    int failures = -1;
    uint64_t added_at_first = 0;
    return context_.readers.read([&](ReadScope& scope) {
      const uint64_t added = scope.snapshot().added();
      if (++failures == 0) added_at_first = added;
      if (failures >= (added != added_at_first ? kAttemptsWhileAdding : kAttempts))
        piece_rows_ = (std::min(piece_rows_, missing) + 3) / 4;
      // A reply to another process must not carry the tiles of attempts that are given up.
      if (request_.undecoded != nullptr && missing == request_.n) request_.undecoded->tiles.clear();
      std::optional<Request> smaller;
      if (piece_rows_ < request_.n) smaller.emplace(request_).n = std::min(piece_rows_, missing);
      Draw draw(context_, scope, smaller ? *smaller : request_, {filtered_, {}, random_, &taken_});
      Batch piece = draw.run();
      random_ = draw.rest_of_random();
      if (smaller) origin_ = {scope.snapshot().generation(), scope.snapshot().schema()};
      return piece;
    });
  }

  SamplingContext& context_;
  const Request& request_;
  FilteredSteps* const filtered_;
  const uint64_t seed_;
  Random random_{seed_};
  int64_t piece_rows_ = request_.n;
  IdSet taken_;
  Origin origin_;  // of the last piece
};

}  // namespace

Batch draw(SamplingContext& context, const Request& request, FilteredSteps* filtered) {
  require(request.replace || !context.resources.options.priority_alpha,
          "replace=False draws uniformly, but this handle has priority_alpha; draw from a handle without it");
  // A shard draws for many handles, each of which makes this check itself.
  if (!context.resources.options.priority_alpha && context.priorities.updates_made() > 0 &&
      request.undecoded == nullptr) {
    fail<SchemaError>(
        "this handle has updated priorities, but would draw uniformly; open store {} with priority_alpha={}, "
        "or draw from a second handle",
        quote(context.resources.directory.native()),
        context.readers.committed()->root.priorities.value_or(PrioritySettings()).alpha);
  }
  const auto taken = request.seed ? std::nullopt : std::optional(context.seeds.take());
  const uint64_t seed = taken ? taken->derived() : *request.seed;
  Batch batch;
  try {
    batch = PiecewiseDraw(context, request, filtered, seed).run();
  } catch (...) {
    if (taken) context.seeds.put_back(*taken);
    throw;
  }
  context.readers.note_draw(request.is_counted ? request.samples() : 0);
  return batch;
}

Batch read_chosen(SamplingContext& context, ReadScope& scope, Request request, Array seqs) {
  request.n = seqs.shape[0];
  return Draw(context, scope, request, {.seqs = std::move(seqs)}).run();
}

Masses total_masses(SamplingContext& context, ReadScope& scope, const Request& request,
                    FilteredSteps* filtered) {
  const bool lists_windows = request.needs_whole_windows();
  // Listing them first keeps it out of the priorities' lock, so that Ctrl-C can end it.
  if (lists_windows && context.resources.options.priority_alpha)
    scope.windows().list().prepare(window_rule(request));
  Masses masses;
  with_selector(context, scope, filtered, request.last, [&](const Selector& selector) {
    const double total = selector.total_mass();
    masses = {selector.size(), total, total > 0 ? selector.least_mass() : 0,
              context.priorities.largest(scope.snapshot().committed())};
    if (lists_windows && total > 0)
      masses.total = scope.windows().list().total_mass(window_rule(request), selector);
  });
  return masses;
}

}  // namespace replaydb
