#include <algorithm>
#include <cmath>
#include <functional>
#include <mutex>
#include <numeric>
#include <set>

#include "base/bytes.h"
#include "base/random.h"
#include "sampling/joining.h"
#include "sampling/source.h"
#include "schema/dtype.h"
#include "schema/names.h"
#include "schema/reduce.h"

// Implements mix(): a Sampler::Source that draws a fixed share of each batch from each of several sources.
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
  explicit Mix(std::vector<MixSource> sources) : sources_(std::move(sources)), id_tag_(id_tag_of(sources_)) {
    require(!sources_.empty(), "a mix needs at least one source");
    for (const MixSource& source : sources_) {
      require(source.share >= 0 && std::isfinite(source.share),
              "the share of {} must be finite and not negative, got {}", quote(source.name), source.share);
      total_share_ += source.share;
    }
    require(total_share_ > 0 && std::isfinite(total_share_), "the shares of a mix must have a positive sum");
  }

  Batch draw(const Request& request) override {
    const std::vector<int64_t> counts = split(request.n);
    for (const MixSource& source : sources_) {
      if (source.share > 0 && source.sampler.size() == 0)
        fail<EmptyError>("source {} of the mix is empty", quote(source.name));
    }
    check_fields(request);
    const SamplingContextRef first = first_store(*this);
    const ArrayPool& arrays = first->resources.budget->arrays();
    Random random(request.seed ? *request.seed : first->seeds.take().derived());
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

  std::shared_ptr<const EpochSteps> epoch_steps() override {
    return std::make_shared<const MixEpochSteps>(shared_from_this());
  }
  uint64_t size() override { return sum(&Source::size); }
  [[nodiscard]] int64_t id_tag() const override { return id_tag_; }
  uint64_t replacements() override { return sum(&Source::replacements); }
  std::vector<Field> fields() override { return at(0).fields(); }
  void list_schemas(std::vector<SchemaRef>& schemas) override {
    for (size_t i = 0; i < sources_.size(); ++i) at(i).list_schemas(schemas);
  }
  bool takes_priorities(std::span<const double> /*priorities*/) override { return true; }

  void each_store(int64_t n, const std::function<void(const SamplingContextRef&, int64_t)>& visit) override {
    const std::vector<int64_t> counts = split(n);
    for (size_t i = 0; i < sources_.size(); ++i) at(i).each_store(counts[i], visit);
  }

 private:
  // The sources' steps one after another, whatever their shares.
  class MixEpochSteps : public EpochSteps {
   public:
    explicit MixEpochSteps(std::shared_ptr<Mix> mix) : mix_(std::move(mix)) {
      for (const MixSource& source : mix_->sources_)
        firsts_.push_back(firsts_.back() +
                          epoch_steps_.emplace_back(source.sampler.source()->epoch_steps())->size());
    }

    [[nodiscard]] uint64_t size() const override { return firsts_.back(); }

    void keep_live(std::vector<uint64_t>& positions) const override {
      std::vector<uint64_t> live;
      std::vector<size_t> rows;
      for (size_t i = 0; i < epoch_steps_.size(); ++i) {
        std::vector<uint64_t> own = positions_in(positions, i, rows);
        epoch_steps_[i]->keep_live(own);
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
      for (size_t i = 0; i < epoch_steps_.size(); ++i) {
        const std::vector<uint64_t> own = positions_in(positions, i, rows);
        if (own.empty()) continue;
        auto part = epoch_steps_[i]->read(own, request);
        if (!part) return {};
        mix_->mark_source(arrays, parts.emplace_back(std::move(*part)), i);
      }
      unify_discounts(arrays, parts);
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
    std::vector<std::shared_ptr<const EpochSteps>> epoch_steps_;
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

  // Splits `n` among the sources by the largest remainder method. The earlier source wins a tie.
  [[nodiscard]] std::vector<int64_t> split(int64_t n) const {
    std::vector<int64_t> counts;
    std::vector<double> remainders;
    for (const MixSource& source : sources_) {
      const double exact = static_cast<double>(n) * (source.share / total_share_);
      counts.push_back(static_cast<int64_t>(exact));
      remainders.push_back(std::round((exact - std::floor(exact)) * 1e9));
    }
    for (int64_t left = n - std::reduce(counts.begin(), counts.end()); left > 0; --left) {
      const auto largest = std::ranges::max_element(remainders);
      ++counts[largest - remainders.begin()];
      *largest = -1;
    }
    return counts;
  }

  void check_fields(const Request& request) {
    FieldNames names = request.fields;
    for (size_t i = 0; names && i < request.offsets.size(); ++i) names->push_back(request.offsets[i].name);
    std::vector<SchemaRef> now;
    list_schemas(now);
    // This never waits for the mutex, since its holder may have been left behind by a fork.
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (lock && now == checked_schemas_ && names == checked_names_) return;
    compare_fields(names);
    if (!lock) return;
    checked_schemas_ = std::move(now);
    checked_names_ = names;
  }

  void compare_fields(const FieldNames& names) const {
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
          const std::string theirs = other == all[b].end() ? "missing" : describe_sampled(*other);
          if (theirs != describe_sampled(field)) {
            fail<SchemaError>(
                "field {} is {} in source {}, but {} in source {}; leave it out of `fields`, or declare it "
                "alike in a new store",
                quote(field.name), describe_sampled(field), quote(sources_[a].name), theirs,
                quote(sources_[b].name));
          }
        }
      }
    }
  }

  // Discounts have the shape of the rewards, and the sources' rewards may differ if they are not among the
  // drawn fields. In that case each row gets a single discount.
  static void unify_discounts(const ArrayPool& arrays, std::vector<Batch>& parts) {
    const auto alike = [](const Column& a, const Column& b) {
      return a.name == b.name &&
             std::ranges::equal(std::span(a.values.shape).subspan(1), std::span(b.values.shape).subspan(1));
    };
    const auto as_first = [&](const Batch& part) {
      return std::ranges::is_permutation(part.discount, parts[0].discount, alike);
    };
    if (std::ranges::all_of(parts, as_first)) return;
    for (Batch& part : parts) {
      const Array single = arrays.make(DType::float32, {part.ids.shape[0]});
      for (size_t row = 0; float& discount : single.as<float>()) discount = only_discount(part, row++);
      part.discount = {{"", single}};
    }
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
  const int64_t id_tag_;
  double total_share_ = 0;
  std::mutex mutex_;
  // The schemas and names that last passed check_fields(). `mutex_` guards them.
  std::vector<SchemaRef> checked_schemas_;
  FieldNames checked_names_;
};

}  // namespace

Sampler mix(std::vector<MixSource> sources) { return Sampler(std::make_shared<Mix>(std::move(sources))); }

}  // namespace replaydb
