#include "base/scope_exit.h"
#include "base/thread_pool.h"
#include "base/waiting.h"
#include "sampling/batch_source.h"
#include "sampling/quantile_sketch.h"
#include "schema/names.h"
#include "schema/reduce.h"

// Implements Sampler::field_stats(), which reads one epoch and sums the moments of each field. Quantiles take
// a sketch for each element, so the epoch is read again for those whose sketches did not fit the budget.
namespace replaydb {
namespace {

constexpr uint64_t kBytesPerRead = 4 * kMiB;

bool holds_reals(const Field& field) { return !is_text(field) && !is_complex(*field.dtype); }

// The moments of some values of one element or channel. The sums are of differences from an origin near the
// values, which limits their rounding errors.
struct Moments {
  double count = 0;
  double origin = 0;
  double sum = 0;
  double squares = 0;
  double min = INFINITY;
  double max = -INFINITY;

  // If no origin is given, the first finite value becomes the origin.
  template <class T>
  static Moments of(const std::byte* items, size_t number, size_t stride, std::optional<double> origin) {
    const auto item = [&](size_t i) { return static_cast<double>(load<T>(items + i * stride * sizeof(T))); };
    for (size_t i = 0; i < number && !origin; ++i) {
      if (std::isfinite(item(i))) origin = item(i);
    }
    Moments partial{.origin = origin.value_or(0)};
    size_t nans = 0;
    for (size_t i = 0; i < number; ++i) {
      const double value = item(i);
      if (std::isnan(value)) {
        ++nans;
        continue;
      }
      partial.sum += value - partial.origin;
      partial.squares += (value - partial.origin) * (value - partial.origin);
      partial.min = std::min(partial.min, value);
      partial.max = std::max(partial.max, value);
    }
    // The result is a copy, so that the loop keeps its sums in registers and not in the caller's memory.
    return {static_cast<double>(number - nans),
            partial.origin,
            partial.sum,
            partial.squares,
            partial.min,
            partial.max};
  }
};

// Sorting takes most of a sketch's time, so the sketches of a large batch are fed on several threads.
struct SketchThreads {
  void run(size_t sketches, size_t values, const std::function<void(size_t)>& feed) {
    constexpr size_t kValuesPerThread = 16 * kKiB;
    if (sketches == 0) return;
    pool.run(sketches, std::min({most, sketches, values / kValuesPerThread + 1}),
             [&](size_t task, size_t) { feed(task); });
  }

  size_t most;
  ThreadPool pool{};
};

// Sums one field's statistics directly in the arrays of the result, since those arrays take many times the
// size of a large field. Until finish(), `std` holds the sum of the squared differences from the mean.
class FieldSummer {
 public:
  FieldSummer(const Field& field, uint64_t steps, std::span<const double> quantiles, const ArrayPool& arrays,
              SketchThreads& threads)
      : fractions_(quantiles), threads_(threads) {
    Shape shape = sampled_shape(field);
    if (is_variable(field)) shape.erase(shape.begin());
    entry_items_ = element_count(shape);
    if (const auto axes = picture_axes(field, shape)) {
      if (axes->channels < axes->height) run_ = shape[axes->height] * shape[axes->height + 1];
      shape = axes->channels ? Shape{shape[*axes->channels]} : Shape();
    }
    const auto filled = [&](double value) {
      Array array = arrays.make(DType::float64, shape);
      std::ranges::fill(array.as<double>(), value);
      return array;
    };
    stats_ = {field.name, 0, filled(0), filled(0), filled(INFINITY), filled(-INFINITY)};
    means_ = stats_.mean.as<double>();
    squares_ = stats_.std.as<double>();
    least_ = stats_.min.as<double>();
    most_ = stats_.max.as<double>();
    if (quantiles.empty()) return;
    shape.insert(shape.begin(), std::ssize(quantiles));
    stats_.quantiles = arrays.make(DType::float64, shape);
    const uint64_t values = steps * (entry_items_ / std::max<size_t>(means_.size(), 1));
    sketch_bytes_ =
        QuantileSketch::most_bytes(is_variable(field) ? UINT32_MAX : values, dtype_size(*field.dtype));
  }

  // Takes sketches for the next elements out of `room`. Returns whether the pass must read this field.
  bool begin_pass(size_t& room) {
    if (!fractions_.empty()) sketches_.resize(std::min(means_.size() - sketched_, room / sketch_bytes_));
    room -= sketches_.size() * sketch_bytes_;
    return is_first_pass_ || !sketches_.empty();
  }

  void end_pass() {
    for (QuantileSketch& kept : sketches_) {
      QuantileSketch sketch = std::move(kept);  // It grows as it answers, so only one should at a time.
      for (size_t i = 0; i < fractions_.size(); ++i)
        stats_.quantiles.as<double>()[i * means_.size() + sketched_] = sketch.quantile(fractions_[i]);
      ++sketched_;
      check_interrupt();
    }
    sketches_ = std::vector<QuantileSketch>();
    is_first_pass_ = false;
  }

  [[nodiscard]] const std::string& name() const { return stats_.name; }

  void add(const Batch& batch) {
    const Column& column = *std::ranges::find(batch.columns, stats_.name, &Column::name);
    const size_t steps = batch.ids.size();
    const size_t step_bytes = column.values.bytes() / steps;
    if (!column.present && !column.lengths) {
      stats_.count += is_first_pass_ ? steps : 0;
      return add_items(column.values.dtype, column.values.data.get(), column.values.size());
    }
    for (size_t step = 0; step < steps; ++step) {
      if (column.present && !column.present.as<bool>()[step]) continue;
      stats_.count += is_first_pass_ ? 1 : 0;
      add_items(column.values.dtype, column.values.data.get() + step * step_bytes,
                entry_items_ * (column.lengths ? column.lengths.as<int64_t>()[step] : 1));
    }
  }

  FieldStats finish() {
    for (size_t i = 0; i < means_.size(); ++i) {
      squares_[i] = std::sqrt(std::max(squares_[i] / count_of(i), 0.0));
      if (count_of(i) == 0) means_[i] = squares_[i] = least_[i] = most_[i] = NAN;
    }
    return std::move(stats_);
  }

 private:
  [[nodiscard]] double count_of(size_t element) const { return seen_ - (nans_.empty() ? 0 : nans_[element]); }

  // The items cycle through the elements, with `run_` consecutive items for each element.
  void add_items(DType dtype, const std::byte* items, size_t count) {
    if (count == 0) return;
    const size_t elements = means_.size();
    const size_t each = run_ > 1 ? run_ : count / elements;
    const size_t stride = run_ > 1 ? 1 : elements;
    visit_scalar(dtype, [&]<class T>(T) {
      for (size_t first = 0; first < count; first += each * elements) {
        const auto items_of = [&](size_t element) { return items + (first + element * run_) * sizeof(T); };
        threads_.run(sketches_.size(), each * sketches_.size(),
                     [&](size_t i) { sketches_[i].add<T>(items_of(sketched_ + i), each, stride); });
        if (!is_first_pass_) continue;
        for (size_t i = 0; i < elements; ++i) {
          const bool has_origin = count_of(i) > 0 && std::isfinite(means_[i]);
          const Moments partial =
              Moments::of<T>(items_of(i), each, stride, has_origin ? std::optional(means_[i]) : std::nullopt);
          merge(i, partial, static_cast<double>(each));
        }
        seen_ += static_cast<double>(each);
      }
    });
  }

  // The origin of `partial` is the mean so far, from which the earlier values' differences add up to zero.
  void merge(size_t element, const Moments& partial, double values) {
    const double count = count_of(element) + partial.count;
    if (partial.count < values) {
      nans_.resize(means_.size());
      nans_[element] += values - partial.count;
    }
    if (partial.count == 0) return;
    means_[element] =
        (std::isfinite(means_[element]) ? partial.origin : means_[element]) + partial.sum / count;
    squares_[element] += partial.squares - partial.sum * partial.sum / count;
    least_[element] = std::min(least_[element], partial.min);
    most_[element] = std::max(most_[element], partial.max);
  }

  FieldStats stats_;
  std::span<double> means_;
  std::span<double> squares_;
  std::span<double> least_;
  std::span<double> most_;
  size_t entry_items_;  // of a value, or of an entry along its variable axis
  size_t run_ = 1;
  double seen_ = 0;            // how many values each element has had
  std::vector<double> nans_;   // how many of them were NaN, by element; empty until the first NaN
  bool is_first_pass_ = true;  // which sums the moments
  std::span<const double> fractions_;
  SketchThreads& threads_;
  size_t sketch_bytes_ = 0;
  size_t sketched_ = 0;                   // the elements whose quantiles are done
  std::vector<QuantileSketch> sketches_;  // of the next elements
};

void check(const StatsOptions& options) {
  for (const double fraction : options.quantiles)
    require(fraction >= 0 && fraction <= 1, "a quantile must be from 0 to 1, such as 0.99, got {}", fraction);
  require(options.max_steps.value_or(1) >= 1, "max_steps must be at least 1, got {}",
          options.max_steps.value_or(1));
}

// Gives the summers `count` of the steps: all in their order, or else the same random sample in each pass.
void read_pass(const std::shared_ptr<const FixedSteps>& steps, uint64_t count, const Schema& schema,
               std::span<FieldSummer* const> summers) {
  std::vector<std::string> names;
  uint64_t step_bytes = 64;
  for (const FieldSummer* summer : summers) {
    const ColumnSpec& column = schema.columns[schema.find(names.emplace_back(summer->name()))];
    step_bytes += column.variable() ? kBytesPerRead : column.sampled_bytes();
  }
  const EpochShare share(count, std::max<uint64_t>(kBytesPerRead / step_bytes, 1), {});
  const auto seed = count < steps->size() ? std::optional<uint64_t>(0) : std::nullopt;
  const auto batches = epoch_batches(steps, Request::read(names, {}, {}), share, seed);
  uint64_t cursor = 0;
  while (const auto drawn = batches->draw(cursor, 0)) {
    cursor = drawn->next_cursor;
    for (FieldSummer* summer : summers) summer->add(drawn->batch);
  }
  for (FieldSummer* summer : summers) summer->end_pass();
}

}  // namespace

std::vector<FieldStats> Sampler::field_stats(const FieldNames& fields, const StatsOptions& options) const {
  check(options);
  const auto steps = source_->fixed_steps(UINT64_MAX);
  const uint64_t count = std::min<uint64_t>(steps->size(), options.max_steps.value_or(INT64_MAX));
  const SchemaRef schema = first_complete_schema(*source_);
  const auto budget = first_store(*source_)->resources.budget;
  SketchThreads threads{first_store(*source_)->resources.threads()};
  std::vector<FieldSummer> summers;
  for (const size_t index : schema->select(fields)) {
    const ColumnSpec& column = schema->columns[index];
    if (!holds_reals(column.field)) {
      if (!fields || std::ranges::count(*fields, column.name()) == 0) continue;
      fail<SchemaError>("field {} holds {}, and field_stats takes real numbers; leave it out",
                        quote(plain_name(column.name())), dtype_name(column.dtype()));
    }
    summers.emplace_back(column.field, count, options.quantiles, budget->arrays(), threads);
  }
  const uint64_t sketch_bytes = budget->sketches_limit();
  for (;;) {
    size_t room = sketch_bytes;
    std::vector<FieldSummer*> reading;
    for (FieldSummer& summer : summers) {
      if (summer.begin_pass(room)) reading.push_back(&summer);
    }
    if (reading.empty()) break;
    budget->change(MemoryBudget::Use::sketches, 0, sketch_bytes - room);
    const ScopeExit uncount([&] { budget->change(MemoryBudget::Use::sketches, sketch_bytes - room, 0); });
    read_pass(steps, count, *schema, reading);
  }
  std::vector<FieldStats> stats;
  stats.reserve(summers.size());
  for (FieldSummer& summer : summers) stats.push_back(summer.finish());
  return stats;
}

}  // namespace replaydb
