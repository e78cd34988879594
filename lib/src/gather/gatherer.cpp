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

void copy_headers(RowGroup::Run rows, size_t first, Gatherer::Outputs outputs) {
  for (size_t i = first; const std::byte* row : rows) {
    const auto header = row != nullptr ? load<RowHeader>(row) : RowHeader{};
    if (outputs.ids != nullptr) outputs.ids[i] = row != nullptr ? static_cast<int64_t>(header.id) : kPadding;
    if (outputs.is_first != nullptr) outputs.is_first[i] = header.is_first;
    if (outputs.streams != nullptr)
      outputs.streams[i] = row != nullptr ? static_cast<int64_t>(header.stream) : kPadding;
    ++i;
  }
}

void copy_plain(RowGroup::Run rows, size_t offset, size_t bytes, std::byte* out) {
  for (const std::byte* row : rows) {
    row != nullptr ? copy_field(out, row + offset, bytes) : void(std::memset(out, 0, bytes));
    out += bytes;
  }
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

// Fills in the lengths of the variable-length columns, and returns the bytes that their values need in a
// batch. If the call does not decode, the lengths stay zero until the rows are copied.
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
    group.each_run([&](size_t step, RowGroup::Run run) {
      for (const std::byte* row : run) {
        for (const auto& [column, lengths] : variable) {
          const auto value =
              row != nullptr ? worker.rows.value(*column, group.place(step), row) : StoredValue();
          lengths[begin + step] = static_cast<int64_t>(stored_length(*column, value));
        }
        ++step;
      }
    });
  });
  size_t bytes = 0;
  for (const auto& [column, lengths] : variable) {
    const size_t entries = is_text(column->field)
                               ? std::accumulate(lengths.begin(), lengths.end(), int64_t{0})
                           : lengths.empty() ? 0
                                             : lengths.size() * std::ranges::max(lengths);
    bytes += entries * column->sampled_bytes();
  }
  return bytes;
}

void Gatherer::allocate(const Shape& lead, std::span<const size_t> columns, std::span<Column> batch_columns) {
  const Schema& schema = *worker_group_.rows().snapshot().schema();
  targets_.clear();
  row_targets_.clear();
  tile_targets_.clear();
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
    const bool is_in_row = !column.framed() && column.stored_dtype == column.dtype();
    if (worker_group_.rows().snapshot().is_updated(column)) {
      updated_.push_back(&column);
    } else if (!column.field.optional && resized == nullptr && !as_refs &&
               (is_in_row || RawTiles::suits(column))) {
      (is_in_row ? row_targets_ : tile_targets_).push_back({&column, batch_column.values.data.get()});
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
  if (measure(steps, lead, columns, batch_columns) > outputs.most_variable_bytes) throw ValuesTooLong();
  allocate(lead, columns, batch_columns);
  WorkerGroup::Work work = work_for(steps.seqs.size(), 0);
  for (const PlainTarget& target : row_targets_) work.bytes_each += target.column->bytes;
  for (const PlainTarget& target : tile_targets_) work.bytes_each += target.column->sampled_bytes();
  work.rows_each += tile_targets_.size();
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
  const bool needs_places = !targets_.empty() || !tile_targets_.empty();
  RowGroup group(worker.rows, steps, begin, end,
                 needs_places ? RowGroup::Places::all : RowGroup::Places::of_unknown_rows);
  // The buffer comes from the pool, so that idle threads hold none.
  const Array buffer = resize_buffer_bytes_ > 0
                           ? arrays_.make(DType::uint8, {static_cast<int64_t>(resize_buffer_bytes_)})
                           : Array();
  worker.frames.start(tile_set_, {buffer.data.get(), resize_buffer_bytes_});
  worker.raw_tiles.start();
  group.each_run([&](size_t first, RowGroup::Run run) {
    copy_headers(run, begin + first, outputs);
    for (const auto [column, values] : row_targets_)
      copy_plain(run, column->offset, column->bytes, values + (begin + first) * column->bytes);
    for (size_t i = 0; i < run.size() && needs_places; ++i) {
      const RowRef& place = group.place(first + i);
      for (const auto [column, values] : tile_targets_) {
        const size_t bytes = column->sampled_bytes();
        std::byte* out = values + (begin + first + i) * bytes;
        run[i] != nullptr ? worker.raw_tiles.enqueue(*column, run[i] + column->offset, place.segment, out)
                          : void(std::memset(out, 0, bytes));
      }
      for (const Target& target : targets_) {
        const auto value =
            run[i] != nullptr ? worker.rows.value(*target.column, place, run[i]) : StoredValue();
        copy_column(target, begin + first + i, value, place.segment, worker.frames);
      }
    }
  });
  worker.raw_tiles.copy();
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
