#include <algorithm>
#include <cmath>
#include <functional>
#include <mutex>
#include <set>

#include "base/bytes.h"
#include "base/random.h"
#include "gather/resizing.h"
#include "sampling/joining.h"
#include "sampling/mix_split.h"
#include "schema/dtype.h"
#include "schema/names.h"
#include "schema/reduce.h"

// Implements mix(): a Sampler::Source that draws each batch from several sources.
namespace replaydb {
namespace {

std::string describe_sampled(const Field& field) {
  Shape shape = is_text(field) ? Shape() : sampled_shape(field);
  if (!shape.empty() && is_variable(field)) shape[0] = kVariable;
  return fmt::format("{}{} {}", field.optional ? "optional " : "", dtype_name(*field.dtype),
                     format_shape(shape));
}

// The tag depends on the sources' names, so a mix that is unpickled or made again with other shares has the
// same tag.
int64_t id_tag_of(std::span<const MixSource> sources) {
  uint64_t hash = 0;
  int64_t depth = 0;
  for (const MixSource& source : sources) {
    const int64_t inner = source.sampler.source()->id_tag();
    hash = Random::derive(hash ^ hash64(std::as_bytes(std::span(source.name))), inner);
    depth = std::max(depth, inner & kIdTagDepthMask);
  }
  return make_id_tag(hash, depth);
}

// Below its tag, an id is `the source's untagged id * sources + the source's index`.
class Mix : public Sampler::Source, public std::enable_shared_from_this<Mix> {
 public:
  Mix(std::vector<MixSource> sources, Shares shares)
      : sources_(std::move(sources)), shares_(shares), id_tag_(id_tag_of(sources_)) {
    require(!sources_.empty(), "a mix needs at least one source");
    if (shares == Shares::exact) {
      check_shares();
      return;
    }
    check_masses_compare();
    // While all sources are empty, their limiters are charged alike.
    for (MixSource& source : sources_) source.share = 1;
  }

  Batch draw(const Request& request) override {
    if (shares_ == Shares::none) return draw_as_one_store(request);
    for (const MixSource& source : sources_) {
      if (source.share > 0 && source.sampler.size() == 0)
        fail<EmptyError>("source {} of the mix is empty", quote(source.name));
    }
    check_fields(request);
    Random random(seed_for(*this, request));
    return draw_parts(request, split_by_shares(sources_, request.n), random);
  }

  size_t update_priorities(std::span<const int64_t> ids, std::span<const double> priorities) override {
    std::vector<std::vector<int64_t>> own_ids(sources_.size());
    std::vector<std::vector<double>> own_priorities(sources_.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      require(priorities[i] >= 0 && std::isfinite(priorities[i]),
              "a priority must be finite and not negative, got {}", priorities[i]);
      if (ids[i] < 0) continue;
      own_ids[source_of(ids[i])].push_back(id_in_source(ids[i]));
      own_priorities[source_of(ids[i])].push_back(priorities[i]);
    }
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (!at(i).takes_priorities(own_priorities[i])) own_ids[i].clear();
    }
    size_t applied = 0;
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (!own_ids[i].empty()) applied += at(i).update_priorities(own_ids[i], own_priorities[i]);
    }
    return applied;
  }

  size_t update(const UpdateRequest& request) override {
    size_t changed = 0;
    std::vector<int64_t> own(request.ids.size());
    // No source changes before all sources have checked their values.
    for (const bool only_check : {true, false}) {
      for (size_t i = 0; i < sources_.size() && (only_check || !request.only_check); ++i) {
        std::ranges::transform(request.ids, own.begin(), [&](int64_t id) {
          return id >= 0 && source_of(id) == i ? id_in_source(id) : -1;
        });
        if (std::ranges::any_of(own, [](int64_t id) { return id >= 0; }))
          changed += at(i).update({own, request.id_shape, request.values, only_check});
      }
    }
    return changed;
  }

  std::shared_ptr<const FixedSteps> fixed_steps(uint64_t last) override {
    return std::make_shared<const MixFixedSteps>(shared_from_this(), last);
  }
  Masses masses(const Request& request) override { return pooled(masses_of(sources_, request)); }
  uint64_t size() override { return sum(&Source::size); }
  [[nodiscard]] int64_t id_tag() const override { return id_tag_; }
  uint64_t replacements() override { return sum(&Source::replacements); }
  std::vector<Field> fields() override {
    std::vector<Field> fields;
    for (size_t i = 0; i < sources_.size() && fields.empty(); ++i) fields = at(i).fields();
    return fields;
  }
  void list_schemas(std::vector<SchemaRef>& schemas) override {
    for (size_t i = 0; i < sources_.size(); ++i) at(i).list_schemas(schemas);
  }
  bool takes_priorities(std::span<const double> /*priorities*/) override { return true; }

  void each_store(int64_t n, uint64_t last, const StoreVisitor& visit) override {
    const std::vector<int64_t> counts =
        n > 0 ? split_for_limiters(n, last) : std::vector<int64_t>(sources_.size());
    for (size_t i = 0; i < sources_.size(); ++i) at(i).each_store(counts[i], last, visit);
  }

 private:
  // The sources' steps one after another, whatever their shares.
  class MixFixedSteps : public FixedSteps {
   public:
    MixFixedSteps(std::shared_ptr<Mix> mix, uint64_t last) : mix_(std::move(mix)) {
      for (const MixSource& source : mix_->sources_)
        firsts_.push_back(firsts_.back() +
                          fixed_steps_.emplace_back(source.sampler.source()->fixed_steps(last))->size());
    }

    [[nodiscard]] uint64_t size() const override { return firsts_.back(); }

    void keep_live(std::vector<uint64_t>& positions) const override {
      std::vector<uint64_t> live;
      std::vector<size_t> rows;
      for (size_t i = 0; i < fixed_steps_.size(); ++i) {
        std::vector<uint64_t> own = positions_in(positions, i, rows);
        fixed_steps_[i]->keep_live(own);
        for (const uint64_t position : own) live.push_back(firsts_[i] + position);
      }
      std::ranges::sort(live);
      std::erase_if(positions,
                    [&](uint64_t position) { return !std::ranges::binary_search(live, position); });
    }

    [[nodiscard]] std::optional<Batch> read(std::span<const uint64_t> positions,
                                            const Request& request) const override {
      mix_->check_fields(request);
      const SamplingContextRef first = first_store(*mix_);
      const ArrayPool& arrays = first->resources.budget->arrays();
      std::vector<Batch> parts;
      std::vector<size_t> rows;
      for (size_t i = 0; i < fixed_steps_.size(); ++i) {
        const std::vector<uint64_t> own = positions_in(positions, i, rows);
        if (own.empty()) continue;
        auto part = fixed_steps_[i]->read(own, request);
        if (!part) return {};
        mix_->mark_source(arrays, parts.emplace_back(std::move(*part)), i);
      }
      mix_->unify_discounts(arrays, parts);
      return join_batches(arrays, parts, rows);
    }

   private:
    // Returns the positions that belong to `source`, in that source's numbering. Appends their indices in
    // `positions` to `rows`.
    std::vector<uint64_t> positions_in(std::span<const uint64_t> positions, size_t source,
                                       std::vector<size_t>& rows) const {
      std::vector<uint64_t> own;
      for (size_t row = 0; row < positions.size(); ++row) {
        if (positions[row] < firsts_[source] || positions[row] >= firsts_[source + 1]) continue;
        own.push_back(positions[row] - firsts_[source]);
        rows.push_back(row);
      }
      return own;
    }

    std::shared_ptr<Mix> mix_;
    std::vector<std::shared_ptr<const FixedSteps>> fixed_steps_;
    std::vector<uint64_t> firsts_ = {0};
  };

  [[nodiscard]] Source& at(size_t index) const { return *sources_[index].sampler.source(); }

  [[nodiscard]] size_t source_of(int64_t id) const { return (id & kUntaggedIdMask) % sources_.size(); }
  [[nodiscard]] int64_t id_in_source(int64_t id) const {
    return at(source_of(id)).id_tag() << kIdTagShift | (id & kUntaggedIdMask) / std::ssize(sources_);
  }

  void mark_source(const ArrayPool& arrays, Batch& batch, size_t source) const {
    const int64_t id_limit = kUntaggedIdMask / std::ssize(sources_);
    for (int64_t& id : batch.ids.as<int64_t>()) {
      if (id < 0) continue;
      id &= kUntaggedIdMask;
      if (id >= id_limit)
        fail<Error>("the ids of source {} are too large for so many sources; mix fewer",
                    quote(sources_[source].name));
      id = id_tag_ << kIdTagShift | (id * std::ssize(sources_) + static_cast<int64_t>(source));
    }
    batch.source = arrays.make(DType::int64, {batch.ids.shape[0]});
    std::ranges::fill(batch.source.as<int64_t>(), source);
  }

  uint64_t sum(uint64_t (Source::*measure)()) const {
    uint64_t total = 0;
    for (size_t i = 0; i < sources_.size(); ++i) total += (at(i).*measure)();
    return total;
  }

  void check_shares() const {
    double total = 0;
    for (const MixSource& source : sources_) {
      require(source.share >= 0 && std::isfinite(source.share),
              "the share of {} must be finite and not negative, got {}", quote(source.name), source.share);
      total += source.share;
    }
    require(total > 0 && std::isfinite(total), "the shares of a mix must have a positive sum");
  }

  void check_masses_compare() const {
    const auto alpha = first_store(at(0))->resources.options.priority_alpha;
    for (const MixSource& source : sources_) {
      source.sampler.source()->each_store(0, 0, [&](const SamplingContextRef& store, int64_t) {
        require(
            store->resources.options.priority_alpha == alpha,
            "sources {} and {} differ in priority_alpha, so their steps' chances cannot be compared; open "
            "them with the same priority_alpha, or give each source a share",
            quote(sources_[0].name), quote(source.name));
      });
    }
  }

  Batch draw_as_one_store(Request request) {
    check_fields(request);
    // A source may lose its steps between telling its mass and being drawn from.
    constexpr int kAttempts = 100;
    for (int attempt = 1;; ++attempt) {
      const PooledSplit split(sources_, request);
      request.seed = seed_for(*this, request);
      Random random(*request.seed);
      Request part = request;
      part.least_mass = std::min(request.least_mass, split.least_mass());
      try {
        if (const auto counts = split.draw(random)) return draw_parts(part, *counts, random);
      } catch (const EmptyError&) {
        if (attempt == kAttempts) throw;
        continue;
      }
      fail<EmptyError>(
          "no source of the mix has a window of {} steps; add more, or use pad or a shorter length",
          request.length.value_or(1));
    }
  }

  Batch draw_parts(const Request& request, std::span<const int64_t> counts, Random& random) {
    const SamplingContextRef first = first_store(*this);
    const ArrayPool& arrays = first->resources.budget->arrays();
    std::vector<Batch> parts;
    for (size_t i = 0; i < sources_.size(); ++i) {
      Request part = request;
      part.n = counts[i];
      part.seed = random.next();
      if (part.n == 0) continue;
      mark_source(arrays, parts.emplace_back(at(i).draw(part)), i);
    }
    unify_discounts(arrays, parts);
    std::vector<size_t> order(request.n);
    for (size_t i = 0; i < order.size(); ++i) {
      order[i] = i;
      std::swap(order[i], order[random.below(i + 1)]);
    }
    return join_batches(arrays, parts, order);
  }

  // A limiter is charged before the draw. Without shares, it is charged by the chances of single steps.
  std::vector<int64_t> split_for_limiters(int64_t n, uint64_t last) {
    if (shares_ == Shares::exact) return split_by_shares(sources_, n);
    bool has_limiter = false;
    each_store(0, 0,
               [&](const SamplingContextRef& store, int64_t) { has_limiter |= store->limiter != nullptr; });
    Request single_steps;
    single_steps.last = last;
    const std::vector<Masses> masses =
        has_limiter ? masses_of(sources_, single_steps) : std::vector<Masses>();
    if (pooled(masses).total == 0) return split_by_shares(sources_, n);
    Random random(charges_++);
    return split_by_masses(masses, n, random);
  }

  void check_fields(const Request& request) {
    FieldNames names = request.fields;
    for (size_t i = 0; names && i < request.offsets.size(); ++i) names->push_back(request.offsets[i].name);
    std::vector<SchemaRef> now;
    list_schemas(now);
    // This never waits for the mutex, since its holder may have been left behind by a fork.
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (lock && now == checked_schemas_ && names == checked_names_ && request.resize == checked_resize_)
      return;
    compare_fields(names, request.resize);
    if (!lock) return;
    checked_schemas_ = std::move(now);
    checked_names_ = names;
    checked_resize_ = request.resize;
  }

  void compare_fields(const FieldNames& names, const Resize& resize) const {
    std::vector<std::vector<Field>> all;
    all.reserve(sources_.size());
    for (size_t i = 0; i < sources_.size(); ++i) all.push_back(at(i).fields());
    for (size_t a = 0; a < all.size(); ++a) {
      for (size_t b = 0; b < all.size(); ++b) {
        if (a == b || all[b].empty()) continue;
        for (const Field& field : all[a]) {
          if (names &&
              std::ranges::none_of(*names, [&](const std::string& name) { return covers(name, field.name); }))
            continue;
          const auto other = std::ranges::find(all[b], field.name, &Field::name);
          const std::string theirs =
              other == all[b].end() ? "missing" : describe_sampled(as_resized(*other, resize));
          const std::string ours = describe_sampled(as_resized(field, resize));
          if (theirs != ours) {
            fail<SchemaError>(
                "field {} is {} in source {}, but {} in source {}; leave it out of `fields`, or declare it "
                "alike in a new store",
                quote(field.name), ours, quote(sources_[a].name), theirs, quote(sources_[b].name));
          }
        }
      }
    }
  }

  // Discounts have the shape of the rewards, and the sources' rewards may differ if they are not among the
  // drawn fields. In that case each row gets a single discount.
  void unify_discounts(const ArrayPool& arrays, std::vector<Batch>& parts) {
    if (parts[0].discount.empty() || have_the_same_rewards()) return;
    for (Batch& part : parts) {
      const Array single = arrays.make(DType::float32, {part.ids.shape[0]});
      for (size_t row = 0; float& discount : single.as<float>()) discount = only_discount(part, row++);
      part.discount = {{"", single}};
    }
  }

  // This goes by all stores, so that a batch's discounts do not depend on which sources it was drawn from.
  bool have_the_same_rewards() {
    std::vector<SchemaRef> schemas;
    list_schemas(schemas);
    std::erase_if(schemas, [](const SchemaRef& schema) { return !schema->complete(); });
    const auto is_among = [](const Schema& one, const Schema& other) {
      return std::ranges::all_of(one.rewards, [&](size_t reward) {
        const int64_t twin = other.find(one.columns[reward].name());
        return std::ranges::count(other.rewards, twin) > 0 &&
               other.columns[twin].shape == one.columns[reward].shape;
      });
    };
    return std::ranges::all_of(schemas, [&](const SchemaRef& schema) {
      return schema->rewards.size() == schemas[0]->rewards.size() && is_among(*schema, *schemas[0]);
    });
  }

  static float only_discount(const Batch& part, size_t row) {
    std::set<float> discounts;
    for (const Column& column : part.discount) {
      const size_t items = column.values.size() / column.values.shape[0];
      for (const float discount : column.values.as<float>().subspan(row * items, items))
        discounts.insert(discount);
    }
    if (discounts.size() != 1)
      fail<SchemaError>(
          "the sources of the mix differ in their rewards, so a step has no one discount; draw from each by "
          "itself");
    return *discounts.begin();
  }

  std::vector<MixSource> sources_;
  const Shares shares_;
  const int64_t id_tag_;
  std::atomic<uint64_t> charges_ = 0;  // seeds the splits for limiters
  std::mutex mutex_;
  // The arguments and schemas that last passed check_fields(). `mutex_` guards them.
  std::vector<SchemaRef> checked_schemas_;
  FieldNames checked_names_;
  Resize checked_resize_;
};

}  // namespace

Sampler mix(std::vector<MixSource> sources, Shares shares) {
  return Sampler(std::make_shared<Mix>(std::move(sources), shares));
}

}  // namespace replaydb
