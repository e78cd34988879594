#include "gather/gather.h"

#include <numeric>

#include "gather/text_columns.h"
#include "replaydb/units.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

size_t stored_length(const Leaf& leaf, StoredValue value) {
  return value.bytes != nullptr ? load<FrameRef>(value.bytes).bytes / leaf.bytes : 0;
}

}  // namespace

void check_batch_fits(const Schema& schema, std::span<const size_t> leaves, uint64_t steps) {
  static const uint64_t memory = platform::physical_memory_bytes();
  uint64_t step_bytes = sizeof(int64_t) + sizeof(float);  // an id and a weight
  for (const size_t leaf : leaves)
    step_bytes += schema.leaves[leaf].variable() ? 0 : schema.leaves[leaf].sampled_bytes();
  if (steps <= memory / step_bytes) return;
  fail<std::invalid_argument>(
      "{} steps of {} each are more than this machine's {} of memory; ask for fewer steps or fields", steps,
      format_size(step_bytes), format_size(memory));
}

Crew::Work Gatherer::work_for(size_t steps, size_t bytes_each) const {
  return {.items = steps,
          .bytes_each = bytes_each,
          .longest_slice = RowGroup::most_steps(crew_.rows().view().schema()->row_bytes)};
}

// Gives the columns of variable leaves their lengths, and returns their bytes. The lengths stay zero for now
// if nothing gets decoded.
size_t Gatherer::measure(Steps steps, const Shape& lead, std::span<const size_t> leaves,
                         std::span<Column> columns) {
  const Schema& schema = *crew_.rows().view().schema();
  std::vector<std::pair<const Leaf*, std::span<int64_t>>> variable;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (!schema.leaves[leaves[i]].variable()) continue;
    columns[i].lengths = arrays_.make(DType::int64, lead);
    std::ranges::fill(
        variable.emplace_back(&schema.leaves[leaves[i]], columns[i].lengths.as<int64_t>()).second, 0);
  }
  if (bag_ != nullptr || variable.empty()) return 0;
  crew_.share_out(work_for(steps.seqs.size(), 0), [&](Worker& worker, size_t begin, size_t end) {
    RowGroup group(worker.rows, steps, begin, end);
    for (size_t step = 0; step < end - begin; ++step) {
      const std::byte* row = group.row(step);
      if (row == nullptr) continue;
      for (const auto& [leaf, lengths] : variable) {
        const StoredValue value = worker.rows.value(*leaf, group.place(step), row);
        lengths[begin + step] = static_cast<int64_t>(stored_length(*leaf, value));
      }
    }
  });
  size_t bytes = 0;
  for (const auto& [leaf, lengths] : variable)
    bytes += leaf->sampled_bytes() * std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  return bytes;
}

void Gatherer::allocate(const Shape& lead, std::span<const size_t> leaves, std::span<Column> columns) {
  const Schema& schema = *crew_.rows().view().schema();
  targets_.clear();
  plain_targets_.clear();
  updated_.clear();
  for (size_t i = 0; i < leaves.size(); ++i) {
    const Leaf& leaf = schema.leaves[leaves[i]];
    Shape shape;
    shape.reserve(lead.size() + leaf.shape.size());
    shape.insert(shape.end(), lead.begin(), lead.end());
    const bool as_refs = bag_ != nullptr && leaf.framed();
    Column& column = columns[i];
    const int64_t longest = leaf.variable() ? longest_of(column) : 1;
    size_t stride = leaf.sampled_bytes() * longest;
    if (as_refs) {
      shape.push_back(static_cast<int64_t>(stride = leaf.planes * sizeof(FrameRef)));
      undecoded_->leaves.insert_or_assign(leaf.name(), leaf);
    } else {
      shape.insert(shape.end(), leaf.shape.begin(), leaf.shape.end());
      if (leaf.variable()) shape[lead.size()] = longest;
    }
    column.name = leaf.name();
    // A message to another process has no place for the starts of packed texts.
    if (is_text(leaf.field) && undecoded_ == nullptr) {
      stride = allocate_texts(arrays_, column);
    } else {
      column.values = arrays_.make(as_refs ? DType::uint8 : leaf.dtype(), std::move(shape));
    }
    if (leaf.field.optional) column.present = arrays_.make(DType::boolean, lead);
    if (leaf.reduced() || leaf.field.jpeg) column.losses = {*leaf.field.shape, leaf.field.jpeg.has_value()};
    if (crew_.rows().view().is_updated(leaf)) {
      updated_.push_back(&leaf);
    } else if (!leaf.framed() && !leaf.field.optional && leaf.stored_dtype == leaf.dtype()) {
      plain_targets_.push_back({column.values.data.get(), leaf.offset, leaf.bytes});
      continue;
    }
    targets_.push_back({&leaf, column.values.data.get(), stride,
                        reinterpret_cast<int64_t*>(column.lengths.data.get()),
                        reinterpret_cast<bool*>(column.present.data.get()),
                        reinterpret_cast<const int64_t*>(column.starts.data.get())});
  }
  std::ranges::sort(targets_, {}, [](const Target& target) { return target.leaf->decoding_order(); });
}

std::vector<Column> Gatherer::gather(Steps steps, const Shape& lead, std::span<const size_t> leaves,
                                     Outputs outputs) {
  bag_ = undecoded_ != nullptr && !outputs.must_decode ? &undecoded_->tiles : nullptr;
  std::vector<Column> columns(leaves.size());
  if (measure(steps, lead, leaves, columns) > outputs.most_variable_bytes && steps.seqs.size() > 1) return {};
  allocate(lead, leaves, columns);
  Crew::Work work = work_for(steps.seqs.size(), 0);
  for (const PlainTarget& target : plain_targets_) work.bytes_each += target.bytes;
  for (const Target& target : targets_) work.bytes_each += target.stride;
  work.consecutive = lead.size() > 1;
  const std::vector<size_t> lost = crew_.share_out(work, [&](Worker& worker, size_t begin, size_t end) {
    gather_slice(worker, steps, begin, end, outputs);
  });
  if (!lost.empty()) outputs.lost->insert(outputs.lost->end(), lost.begin(), lost.end());
  return columns;
}

void Gatherer::gather_slice(Worker& worker, Steps steps, size_t begin, size_t end, Outputs outputs) const {
  // The RowGroup fetches these with the rows.
  worker.rows.fetcher().drop_fetched();
  for (const Leaf* leaf : updated_) {
    for (const int64_t seq : steps.seqs.subspan(begin, end - begin)) {
      if (seq != kPadding) worker.rows.updates().want(*leaf, seq);
    }
  }
  RowGroup group(worker.rows, steps, begin, end,
                 targets_.empty() ? RowGroup::Places::of_unknown_rows : RowGroup::Places::all);
  std::array<int64_t, RowGroup::kMostSteps> ids;  // NOLINT: only the slice's are set and read
  worker.frames.start(bag_);
  for (size_t i = begin; i < end; ++i) {
    const std::byte* row = group.row(i - begin);
    const auto header = row != nullptr ? load<RowHeader>(row) : RowHeader{};
    ids[i - begin] = row != nullptr ? static_cast<int64_t>(header.id) : kPadding;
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
      const StoredValue value = row != nullptr ? worker.rows.value(*target.leaf, place, row) : StoredValue();
      copy_leaf(target, i, value, place.segment, worker.frames);
    }
  }
  worker.frames.decode();
  // Last, since a slice that fails runs again from its seqs.
  if (outputs.ids != nullptr) std::copy_n(ids.begin(), end - begin, outputs.ids + begin);
}

void Gatherer::copy_leaf(const Target& target, size_t index, StoredValue value, const SegmentRef& owner,
                         FrameQueue& frames) const {
  const Leaf& leaf = *target.leaf;
  const bool packed = target.starts != nullptr;
  std::byte* out = target.values + (packed ? target.starts[index] : index * target.stride);
  const size_t room = packed ? target.lengths[index] : target.stride;
  const bool present = value.bytes != nullptr;
  const size_t length = !present ? 0 : leaf.variable() ? stored_length(leaf, value) : 1;
  const bool as_refs = bag_ != nullptr && leaf.framed();
  const size_t bytes = as_refs && length > 0 ? target.stride : length * leaf.sampled_bytes();
  if (present && leaf.variable() && load<FrameRef>(value.bytes).bytes % leaf.bytes != 0)
    fail_segment(*owner, "a length is damaged");
  if (bytes > room) throw StaleView{};  // it was lost while the lengths were measured
  if (target.present != nullptr) target.present[index] = present;
  if (target.lengths != nullptr) target.lengths[index] = static_cast<int64_t>(length);
  if (bytes < room) std::memset(out + bytes, 0, room - bytes);
  if (bytes == 0) return;
  const std::byte* stored = value.bytes;
  if (as_refs) copy_field(out, stored, bytes);
  if (value.blob != nullptr) {
    frames.decode_blob(leaf, value, out);
  } else if (leaf.framed()) {
    frames.enqueue(leaf, stored, owner, out);
  } else if (leaf.stored_dtype == leaf.dtype()) {
    copy_field(out, stored, bytes);
  } else {
    cast_items(leaf.stored_dtype, stored, leaf.dtype(), out, leaf.items);
  }
}

}  // namespace replaydb
