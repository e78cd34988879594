#include "sampling/source.h"
#include "schema/names.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

constexpr uint64_t kBytesPerRead = 4 * kMiB;

bool holds_reals(const Field& field) { return !is_text(field) && !is_complex(*field.dtype); }

// Floats of two or three axes are as likely to be chunks of actions or tables of agents.
std::optional<ImageAxes> picture_axes(const Field& field, const Shape& shape) {
  if (shape.size() < 2) return {};
  const ImageAxes axes = find_image_axes(shape);
  const int64_t side = std::min(shape[axes.height], shape[axes.height + 1]);
  const int64_t channels = axes.channels ? shape[*axes.channels] : 0;
  const int64_t least_bytes_side = axes.channels ? 4 : 16;
  const int64_t least_other_side = axes.channels && channels <= 4 ? 16 : 64;
  const bool fits =
      channels <= 32 && side >= (field.dtype == DType::uint8 ? least_bytes_side : least_other_side);
  return fits || field.jpeg || field.grayscale || field.resize ? std::optional(axes) : std::nullopt;
}

// Of one element or channel. The sums are of differences from the first value, which keeps them exact enough.
struct Moments {
  double count = 0;
  double origin = 0;
  double sum = 0;
  double squares = 0;
  double min = INFINITY;
  double max = -INFINITY;

  template <class T>
  void add(const std::byte* items, size_t number, size_t stride) {
    Moments part{.origin = origin};
    for (size_t i = 0; i < number; ++i) {
      const auto value = static_cast<double>(load<T>(items + i * stride * sizeof(T)));
      if (std::isnan(value)) continue;
      if (count + part.count++ == 0 && std::isfinite(value)) part.origin = value;
      part.sum += value - part.origin;
      part.squares += (value - part.origin) * (value - part.origin);
      part.min = std::min(part.min, value);
      part.max = std::max(part.max, value);
    }
    *this = {count + part.count,      part.origin,
             sum + part.sum,          squares + part.squares,
             std::min(min, part.min), std::max(max, part.max)};
  }

  [[nodiscard]] double mean() const { return origin + sum / count; }
  [[nodiscard]] double deviation() const {
    return std::sqrt(std::max(squares / count - (sum / count) * (sum / count), 0.0));
  }
};

class FieldSummer {
 public:
  explicit FieldSummer(const Field& field) : name_(field.name), shape_(sampled_shape(field)) {
    if (is_variable(field)) shape_.erase(shape_.begin());
    entry_items_ = element_count(shape_);
    if (const auto axes = picture_axes(field, shape_)) {
      if (axes->channels < axes->height) run_ = shape_[axes->height] * shape_[axes->height + 1];
      shape_ = axes->channels ? Shape{shape_[*axes->channels]} : Shape();
    }
    moments_.resize(element_count(shape_));
  }

  void add(const Batch& batch) {
    const Column& column = *std::ranges::find(batch.columns, name_, &Column::name);
    const size_t steps = batch.ids.size();
    const size_t step_bytes = column.values.bytes() / steps;
    if (!column.present && !column.lengths) {
      steps_ += steps;
      return add_items(column.values.dtype, column.values.data.get(), column.values.size());
    }
    for (size_t step = 0; step < steps; ++step) {
      if (column.present && !column.present.as<bool>()[step]) continue;
      ++steps_;
      add_items(column.values.dtype, column.values.data.get() + step * step_bytes,
                entry_items_ * (column.lengths ? column.lengths.as<int64_t>()[step] : 1));
    }
  }

  [[nodiscard]] FieldStats result(const ArrayPool& arrays) const {
    const auto figure = [&](auto of) {
      Array array = arrays.make(DType::float64, shape_);
      std::ranges::transform(moments_, array.as<double>().begin(), [&](const Moments& moments) {
        return moments.count > 0 ? std::invoke(of, moments) : NAN;
      });
      return array;
    };
    return {name_,
            steps_,
            figure(&Moments::mean),
            figure(&Moments::deviation),
            figure(&Moments::min),
            figure(&Moments::max)};
  }

 private:
  // They go round the moments, `run_` for each.
  void add_items(DType dtype, const std::byte* items, size_t count) {
    if (count == 0) return;
    visit_scalar(dtype, [&]<class T>(T) {
      for (size_t i = 0; run_ == 1 && i < moments_.size(); ++i)
        moments_[i].add<T>(items + i * sizeof(T), count / moments_.size(), moments_.size());
      for (size_t i = 0; run_ > 1 && i < count / run_; ++i)
        moments_[i % moments_.size()].add<T>(items + i * run_ * sizeof(T), run_, 1);
    });
  }

  std::string name_;
  Shape shape_;
  size_t entry_items_;  // of a value, or of an entry along its variable axis
  size_t run_ = 1;
  uint64_t steps_ = 0;
  std::vector<Moments> moments_;
};

}  // namespace

std::vector<FieldStats> Sampler::field_stats(const FieldNames& fields) const {
  std::vector<SchemaRef> schemas;
  source_->list_schemas(schemas);
  const auto complete = std::ranges::find_if(schemas, &Schema::complete);
  const Schema& schema = complete != schemas.end() ? **complete : *schemas[0];
  std::vector<FieldSummer> summers;
  std::vector<std::string> names;
  uint64_t step_bytes = 64;
  for (const size_t index : schema.select(fields)) {
    const Leaf& leaf = schema.leaves[index];
    if (!holds_reals(leaf.field)) {
      if (!fields || std::ranges::count(*fields, leaf.name()) == 0) continue;
      fail<SchemaError>("field {} holds {}, and field_stats takes real numbers; leave it out",
                        quote(plain_name(leaf.name())), dtype_name(leaf.dtype()));
    }
    summers.emplace_back(leaf.field);
    names.push_back(leaf.name());
    step_bytes += leaf.variable() ? kBytesPerRead : leaf.sampled_bytes();
  }
  EpochOptions options;
  options.prefetch = 0;
  options.steps.fields = names;
  options.shuffle = false;
  Epoch pass = epoch(static_cast<int64_t>(std::max<uint64_t>(kBytesPerRead / step_bytes, 1)), options);
  while (const auto batch = pass.next()) {
    for (FieldSummer& summer : summers) summer.add(*batch);
  }
  std::vector<FieldStats> stats;
  stats.reserve(summers.size());
  for (const FieldSummer& summer : summers)
    stats.push_back(summer.result(first_store(*source_)->budget->arrays()));
  return stats;
}

}  // namespace replaydb
