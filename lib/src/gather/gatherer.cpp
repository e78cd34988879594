#include "gather/gatherer.h"

#include <numeric>

#include "gather/text_columns.h"
#include "platform/job_limits.h"
#include "replaydb/units.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

constexpr size_t kMostUnplannedBytes = 8 * kMiB;

size_t stored_length(const ColumnSpec& column, StoredValue value) {
  return value.bytes != nullptr ? load<FrameRef>(value.bytes).bytes / column.bytes : 0;
}

}  // namespace

void check_batch_fits(const Schema& schema, std::span<const size_t> columns, const ResizePlan& resize_plan,
                      uint64_t steps) {
  static const uint64_t memory = platform::memory_limit_bytes();
  uint64_t step_bytes = sizeof(int64_t) + sizeof(float);  // an id and a weight
  for (const size_t column : columns)
    step_bytes += schema.columns[column].variable() ? 0 : resize_plan.bytes_of(schema.columns[column]);
  if (steps <= memory / step_bytes) return;
  fail<std::invalid_argument>(
      "{} steps of {} each are more than this job's {} of memory; ask for fewer steps or fields", steps,
      format_size(step_bytes), format_size(memory));
}

WorkerGroup::Work Gatherer::work_for(size_t steps, size_t bytes_each) const {
  return {.items = steps,
          .bytes_each = bytes_each,
          .longest_slice = RowGroup::most_steps(worker_group_.rows().snapshot().schema()->row_bytes)};
}

// Fills in the lengths of the variable-length columns, and returns their values' total bytes. If the call
// does not decode, the lengths stay zero until the rows are copied.
size_t Gatherer::measure(Steps steps, const Shape& lead, std::span<const size_t> columns,
                         std::span<Column> batch_columns) {
  const Schema& schema = *worker_group_.rows().snapshot().schema();
  std::vector<std::pair<const ColumnSpec*, std::span<int64_t>>> variable;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (!schema.columns[columns[i]].variable()) continue;
    batch_columns[i].lengths = arrays_.make(DType::int64, lead);
    std::ranges::fill(
        variable.emplace_back(&schema.columns[columns[i]], batch_columns[i].lengths.as<int64_t>()).second, 0);
  }
  if (tile_set_ != nullptr || variable.empty()) return 0;
  worker_group_.run(work_for(steps.seqs.size(), 0), [&](Worker& worker, size_t begin, size_t end) {
    RowGroup group(worker.rows, steps, begin, end);
    for (size_t step = 0; step < end - begin; ++step) {
      const std::byte* row = group.row(step);
      if (row == nullptr) continue;
      for (const auto& [column, lengths] : variable) {
        const StoredValue value = worker.rows.value(*column, group.place(step), row);
        lengths[begin + step] = static_cast<int64_t>(stored_length(*column, value));
      }
    }
  });
  size_t bytes = 0;
  for (const auto& [column, lengths] : variable)
    bytes += column->sampled_bytes() * std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  return bytes;
}

void Gatherer::allocate(const Shape& lead, std::span<const size_t> columns, std::span<Column> batch_columns) {
  const Schema& schema = *worker_group_.rows().snapshot().schema();
  targets_.clear();
  plain_targets_.clear();
  updated_.clear();
  resize_buffer_bytes_ = 0;
  for (size_t i = 0; i < columns.size(); ++i) {
    const ColumnSpec& column = schema.columns[columns[i]];
    const ResizedColumn* resized = resize_plan_ != nullptr ? resize_plan_->find(column) : nullptr;
    const Shape& value_shape = resized != nullptr ? resized->shape : column.shape;
    Shape shape;
    shape.reserve(lead.size() + column.shape.size());
    shape.insert(shape.end(), lead.begin(), lead.end());
    const bool as_refs = tile_set_ != nullptr && column.framed();
    Column& batch_column = batch_columns[i];
    const int64_t longest = column.variable() ? longest_of(batch_column) : 1;
    size_t stride = (resized != nullptr ? resized->bytes : column.sampled_bytes()) * longest;
    if (as_refs) {
      shape.push_back(static_cast<int64_t>(stride = column.planes * sizeof(FrameRef)));
      undecoded_->columns.insert_or_assign(column.name(), column);
    } else {
      shape.insert(shape.end(), value_shape.begin(), value_shape.end());
      if (column.variable()) shape[lead.size()] = longest;
    }
    batch_column.name = column.name();
    // A message to another process has no place for the starts of packed texts.
    if (is_text(column.field) && undecoded_ == nullptr) {
      stride = allocate_texts(arrays_, batch_column);
    } else {
      batch_column.values = arrays_.make(as_refs ? DType::uint8 : column.dtype(), std::move(shape));
    }
    if (column.field.optional) batch_column.present = arrays_.make(DType::boolean, lead);
    // Resized pixels are new, so a lossy field that they are added to must compress them.
    if (column.reduced() || is_lossy(column.field) || resized != nullptr)
      batch_column.losses = {*column.field.shape, is_lossy(column.field) && resized == nullptr,
                             column.field.video.has_value()};
    if (resized != nullptr) {
      resize_buffer_bytes_ =
          std::max(resize_buffer_bytes_, resized->reducer.scratch_bytes() + column.sampled_bytes() * longest);
    }
    if (worker_group_.rows().snapshot().is_updated(column)) {
      updated_.push_back(&column);
    } else if (!column.framed() && !column.field.optional && column.stored_dtype == column.dtype() &&
               resized == nullptr) {
      plain_targets_.push_back({batch_column.values.data.get(), column.offset, column.bytes});
      continue;
    }
    targets_.push_back({&column, batch_column.values.data.get(), stride,
                        reinterpret_cast<int64_t*>(batch_column.lengths.data.get()),
                        reinterpret_cast<bool*>(batch_column.present.data.get()),
                        reinterpret_cast<const int64_t*>(batch_column.starts.data.get()), resized});
  }
  std::ranges::sort(targets_, {}, [](const Target& target) { return target.column->decoding_order(); });
}

std::vector<Column> Gatherer::gather(Steps steps, const Shape& lead, std::span<const size_t> columns,
                                     Outputs outputs) {
  tile_set_ = undecoded_ != nullptr && !outputs.must_decode ? &undecoded_->tiles : nullptr;
  std::vector<Column> batch_columns(columns.size());
  if (measure(steps, lead, columns, batch_columns) > outputs.most_variable_bytes && steps.seqs.size() > 1)
    return {};
  allocate(lead, columns, batch_columns);
  WorkerGroup::Work work = work_for(steps.seqs.size(), 0);
  for (const PlainTarget& target : plain_targets_) work.bytes_each += target.bytes;
  for (const Target& target : targets_)
    work.bytes_each += target.stride + (target.resized != nullptr ? target.column->sampled_bytes() : 0);
  work.consecutive = lead.size() > 1;
  // The threads were reserved for one entry of a variable-length value, and few may hold a whole one.
  if (resize_plan_ != nullptr && resize_buffer_bytes_ > resize_plan_->buffer_bytes())
    work.most_workers = kMostUnplannedBytes / resize_buffer_bytes_;
  worker_group_.run(work, [&](Worker& worker, size_t begin, size_t end) {
    gather_slice(worker, steps, begin, end, outputs);
  });
  return batch_columns;
}

void Gatherer::gather_slice(Worker& worker, Steps steps, size_t begin, size_t end, Outputs outputs) const {
  // Plan the overlays' lines first, so that the RowGroup fetches them together with the rows.
  worker.rows.fetcher().drop_fetched();
  for (const ColumnSpec* column : updated_) {
    for (const int64_t seq : steps.seqs.subspan(begin, end - begin)) {
      if (seq != kPadding) worker.rows.updates().want(*column, seq);
    }
  }
  RowGroup group(worker.rows, steps, begin, end,
                 targets_.empty() ? RowGroup::Places::of_unknown_rows : RowGroup::Places::all);
  // The buffer comes from the pool, so that idle threads hold none.
  const Array buffer = resize_buffer_bytes_ > 0
                           ? arrays_.make(DType::uint8, {static_cast<int64_t>(resize_buffer_bytes_)})
                           : Array();
  worker.frames.start(tile_set_, {buffer.data.get(), resize_buffer_bytes_});
  for (size_t i = begin; i < end; ++i) {
    const std::byte* row = group.row(i - begin);
    const auto header = row != nullptr ? load<RowHeader>(row) : RowHeader{};
    if (outputs.ids != nullptr) outputs.ids[i] = row != nullptr ? static_cast<int64_t>(header.id) : kPadding;
    if (outputs.is_first != nullptr) outputs.is_first[i] = header.is_first;
    if (outputs.streams != nullptr)
      outputs.streams[i] = row != nullptr ? static_cast<int64_t>(header.stream) : kPadding;
    for (const auto [values, offset, bytes] : plain_targets_) {
      if (row != nullptr) {
        copy_field(values + i * bytes, row + offset, bytes);
      } else {
        std::memset(values + i * bytes, 0, bytes);
      }
    }
    const RowRef& place = group.place(i - begin);
    for (const Target& target : targets_) {
      const StoredValue value =
          row != nullptr ? worker.rows.value(*target.column, place, row) : StoredValue();
      copy_column(target, i, value, place.segment, worker.frames);
    }
  }
  worker.frames.decode();
}

void Gatherer::copy_column(const Target& target, size_t index, StoredValue value, const SegmentRef& owner,
                           FrameQueue& frames) const {
  const ColumnSpec& column = *target.column;
  const bool packed = target.starts != nullptr;
  std::byte* out = target.values + (packed ? target.starts[index] : index * target.stride);
  const size_t room = packed ? target.lengths[index] : target.stride;
  const bool present = value.bytes != nullptr;
  const size_t length = !present ? 0 : column.variable() ? stored_length(column, value) : 1;
  const bool as_refs = tile_set_ != nullptr && column.framed();
  const size_t entry_bytes = target.resized != nullptr ? target.resized->bytes : column.sampled_bytes();
  const size_t bytes = as_refs && length > 0 ? target.stride : length * entry_bytes;
  if (present && column.variable() && load<FrameRef>(value.bytes).bytes % column.bytes != 0)
    fail_check(*owner, "a length is damaged");
  if (bytes > room) fail_check(*owner, "a length is damaged");
  if (target.present != nullptr) target.present[index] = present;
  if (target.lengths != nullptr) target.lengths[index] = static_cast<int64_t>(length);
  if (bytes < room) std::memset(out + bytes, 0, room - bytes);
  if (bytes == 0) return;
  const std::byte* stored = value.bytes;
  if (as_refs) copy_field(out, stored, bytes);
  if (value.blob != nullptr) {
    frames.decode_blob(column, value, {out, target.resized});
  } else if (column.framed()) {
    frames.enqueue(column, stored, owner, {out, target.resized});
  } else if (target.resized != nullptr) {
    frames.resize(column, stored, {out, target.resized});
  } else if (column.stored_dtype == column.dtype()) {
    copy_field(out, stored, bytes);
  } else {
    cast_items(column.stored_dtype, stored, column.dtype(), out, column.items);
  }
}

}  // namespace replaydb
