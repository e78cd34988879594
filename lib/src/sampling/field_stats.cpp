#include "base/scope_exit.h"
#include "base/thread_pool.h"
#include "base/waiting.h"
#include "gather/gatherer.h"
#include "sampling/batch_source.h"
#include "sampling/moments.h"
#include "sampling/quantile_sketch.h"
#include "schema/names.h"
#include "schema/reduce.h"

// Implements Sampler::field_stats(), which reads one epoch and sums the moments of each field. Quantiles take
// a sketch for each element, so the epoch is read again for those whose sketches did not fit the budget.
namespace replaydb {
namespace {

constexpr uint64_t kBytesPerRead = 4 * kMiB;

bool holds_reals(const Field& field) { return !is_text(field) && !is_complex(*field.dtype); }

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

// Feeds one field's values to its Moments, and to a QuantileSketch for each element.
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
    const auto array = [&] { return arrays.make(DType::float64, shape); };
    stats_ = {field.name, 0, array(), array(), array(), array()};
    moments_ = Moments(stats_);
    if (quantiles.empty()) return;
    shape.insert(shape.begin(), std::ssize(quantiles));
    stats_.quantiles = array();
    const uint64_t values = steps * (entry_items_ / std::max<size_t>(moments_.elements(), 1));
    sketch_bytes_ =
        QuantileSketch::most_bytes(is_variable(field) ? UINT32_MAX : values, dtype_size(*field.dtype));
  }

  // Takes sketches for the next elements out of `room`. Returns whether the pass must read this field.
  bool begin_pass(size_t& room) {
    if (!fractions_.empty())
      sketches_.resize(std::min(moments_.elements() - sketched_, room / sketch_bytes_));
    room -= sketches_.size() * sketch_bytes_;
    return is_first_pass_ || !sketches_.empty();
  }

  void end_pass() {
    for (QuantileSketch& kept : sketches_) {
      QuantileSketch sketch = std::move(kept);  // It grows as it answers, so only one should at a time.
      for (size_t i = 0; i < fractions_.size(); ++i)
        stats_.quantiles.as<double>()[i * moments_.elements() + sketched_] = sketch.quantile(fractions_[i]);
      ++sketched_;
      check_interrupt();
    }
    sketches_ = std::vector<QuantileSketch>();
    is_first_pass_ = false;
  }

  [[nodiscard]] const std::string& name() const { return stats_.name; }

  // Moves the values together first, over any padding and absent values.
  void add(const Column& column, size_t steps) {
    std::byte* const items = column.values.data.get();
    const size_t item = dtype_size(column.values.dtype);
    const size_t step_bytes = column.values.bytes() / steps;
    const auto present = column.present ? column.present.as<bool>() : std::span<bool>();
    const auto lengths = column.lengths ? column.lengths.as<int64_t>() : std::span<int64_t>();
    size_t bytes = 0;
    for (size_t step = 0; step < steps; ++step) {
      if (!present.empty() && !present[step]) continue;
      stats_.count += is_first_pass_ ? 1 : 0;
      const size_t size = entry_items_ * item * (lengths.empty() ? 1 : lengths[step]);
      if (bytes != step * step_bytes) std::memmove(items + bytes, items + step * step_bytes, size);
      bytes += size;
    }
    if (is_first_pass_) moments_.add(column.values.dtype, items, bytes / item, run_);
    if (!sketches_.empty() && bytes > 0) feed_sketches(column.values.dtype, items, bytes / item);
  }

  FieldStats finish() {
    moments_.finish();
    return std::move(stats_);
  }

 private:
  void feed_sketches(DType dtype, const std::byte* items, size_t count) {
    const size_t elements = moments_.elements();
    const size_t each = run_ > 1 ? run_ : count / elements;
    visit_scalar(dtype, [&]<class T>(T) {
      threads_.run(sketches_.size(), count / elements * sketches_.size(), [&](size_t i) {
        for (size_t first = (sketched_ + i) * run_; first < count; first += each * elements)
          sketches_[i].add<T>(items + first * sizeof(T), each, run_ > 1 ? 1 : elements);
      });
    });
  }

  FieldStats stats_;
  Moments moments_;
  size_t entry_items_;         // of a value, or of an entry along its variable axis
  size_t run_ = 1;             // how many consecutive items belong to one element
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
  std::map<std::string_view, FieldSummer*> by_name;
  for (FieldSummer* summer : summers) {
    by_name[summer->name()] = summer;
    step_bytes += schema.columns[schema.find(names.emplace_back(summer->name()))].sampled_bytes();
  }
  Request request = Request::read(names, {}, {});
  const auto seed = count < steps->size() ? std::optional<uint64_t>(0) : std::nullopt;
  const uint64_t most_steps = std::max<uint64_t>(kBytesPerRead / step_bytes, 1);
  // Variable-length values are padded to the longest, so the reads shrink where those values are long.
  for (uint64_t cursor = 0, n = most_steps, reads = 0;;) {
    request.longest_values = n > 1 ? kBytesPerRead / n : 0;
    try {
      const auto drawn = epoch_batches(steps, request, EpochShare(count, n, {}), seed)->draw(cursor, 0);
      if (!drawn) break;
      cursor = drawn->next_cursor;
      for (const Column& column : drawn->batch.columns) {
        if (const auto summer = by_name.find(column.name); summer != by_name.end())
          summer->second->add(column, drawn->batch.ids.size());
      }
      if (++reads % 8 == 0) n = std::min(2 * n, most_steps);
    } catch (const ValuesTooLong&) {
      n = (n + 3) / 4;
    }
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
