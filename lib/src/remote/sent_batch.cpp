#include "remote/sent_batch.h"

#include <set>

#include "format/frame_ref.h"
#include "format/segment_format.h"
#include "sampling/joining.h"
#include "schema/names.h"

namespace replaydb {
namespace {

constexpr const char* kWhat = "a shard's reply";

void check(bool sound) {
  if (!sound) fail<CorruptError>("{} is damaged", kWhat);
}

bool alike(const std::optional<SentArray>& a, const std::optional<SentArray>& b,
           size_t free_axis = SIZE_MAX) {
  if (!a || !b) return !a && !b;
  if (a->dtype != b->dtype || a->shape.size() != b->shape.size()) return false;
  for (size_t axis = 1; axis < a->shape.size(); ++axis) {
    if (axis != free_axis && a->shape[axis] != b->shape[axis]) return false;
  }
  return true;
}

// The array holds int64.
void check_range(const SentArray& array, int64_t least, int64_t most) {
  for (size_t at = 0; at < array.bytes.size(); at += sizeof(int64_t)) {
    const auto item = load<int64_t>(&array.bytes[at]);
    check(least <= item && item <= most);
  }
}

// Checks the lengths of a column that has its values, and not frame references.
void check_lengths(const SentArray& values, const std::optional<SentArray>& lengths) {
  const size_t lead = lengths ? lengths->shape.size() : 0;
  check(values.dtype != DType::text || (lengths && values.shape.size() == lead + 1));
  if (!lengths) return;
  check(lead <= 2 && values.shape.size() > lead &&
        std::ranges::equal(lengths->shape, std::span(values.shape).first(lead)));
  check_range(*lengths, 0, values.shape[lead]);
}

Array rows_of(const std::optional<SentArray>& sent, size_t first, size_t count) {
  if (!sent) return {};
  Shape shape = sent->shape;
  const size_t row_bytes = sent->bytes.size() / std::exchange(shape[0], static_cast<int64_t>(count));
  auto* data = const_cast<std::byte*>(sent->bytes.data()) + first * row_bytes;
  return {sent->dtype, std::move(shape), {std::shared_ptr<void>(), data}};
}

}  // namespace

Bytes encode_reply(DrawReply reply, const Batch& batch, const Undecoded& undecoded) {
  size_t bytes = undecoded.tiles.bytes();
  const auto send = [&](const Array& array) -> std::optional<SentArray> {
    if (!array) return {};
    bytes += array.bytes();
    return SentArray{array.dtype, array.shape, {array.data.get(), array.bytes()}};
  };
  reply.rows = batch.ids.shape[0];
  for (size_t i = 0; i < kBatchArrays.size(); ++i) reply.arrays[i] = send(batch.*kBatchArrays[i]);
  for (size_t group = 0; group < kColumnGroups.size(); ++group) {
    for (const Column& batch_column : batch.*kColumnGroups[group]) {
      SentColumn& sent = reply.columns[group].emplace_back(SentColumn{batch_column.name});
      for (size_t i = 0; i < kColumnArrays.size(); ++i) sent.arrays[i] = send(batch_column.*kColumnArrays[i]);
      if (batch_column.losses) sent.losses = {*batch_column.losses};
    }
  }
  SchemaRecord columns;
  for (const auto& [name, column] : undecoded.columns) columns.columns.push_back(column);
  if (!columns.columns.empty()) reply.undecoded = encode_record(columns);
  reply.tiles = undecoded.tiles.list();
  return encode_message(reply, bytes);
}

ReceivedReply::ReceivedReply(ByteSpan message) : reply_(decode_record<DrawReply>(message, kWhat)) {
  // Each step's mass is a float. Larger totals could add up to infinity over the shards.
  check(reply_.total_mass <= static_cast<double>(std::numeric_limits<float>::max()) * kNoId);
  if (reply_.rows == 0) return;
  if (!reply_.undecoded.empty()) undecoded_ = Schema::decode(reply_.undecoded);
  for (const auto& array : reply_.arrays) {
    if (array) check_array(*array);
    check(!array || !array->bytes.empty());
  }
  const auto& ids = reply_.arrays[0];
  const auto& weights = reply_.arrays[1];
  check(ids && ids->dtype == DType::int64 && ids->shape.size() <= 2);
  check_range(*ids, -1, kNoId);
  check(weights && weights->dtype == DType::float32 && weights->shape.size() == 1);
  std::set<std::string_view> names;
  for (const SentColumn& batch_column : reply_.columns[0]) {
    check(names.insert(batch_column.name).second);
    check(undecoded(batch_column.name) == nullptr ||
          (batch_column.arrays[0] && batch_column.arrays[0]->dtype == DType::uint8));
  }
  for (const auto& group : reply_.columns) {
    for (const SentColumn& batch_column : group) check_column(batch_column);
  }
}

void ReceivedReply::check_array(const SentArray& array) const {
  check(is_known(array.dtype) && !array.shape.empty() && std::cmp_equal(array.shape[0], reply_.rows));
  size_t bytes = dtype_size(array.dtype);
  for (const int64_t axis : array.shape) check(axis >= 0 && !__builtin_mul_overflow(bytes, axis, &bytes));
  check(bytes == array.bytes.size());
}

void ReceivedReply::check_column(const SentColumn& batch_column) const {
  const auto& [values, lengths, present] = batch_column.arrays;
  for (const auto& array : batch_column.arrays) {
    if (array) check_array(*array);
  }
  check(values && (!lengths || lengths->dtype == DType::int64) &&
        (!present || present->dtype == DType::boolean));
  check((!lengths || !lengths->bytes.empty()) && (!present || !present->bytes.empty()));
  check(reply_.arrays[0]->shape.size() == 1 ||
        (values->shape.size() > 1 && values->shape[1] == reply_.arrays[0]->shape[1]));
  const ColumnSpec* column = undecoded(batch_column);
  if (column == nullptr) return check_lengths(*values, lengths);
  check(column->framed() && !values->bytes.empty());
  const auto lead = std::span(values->shape).first(values->shape.size() - 1);
  check(!lead.empty() && lead.size() <= 2 &&
        std::cmp_equal(values->shape.back(), column->planes * sizeof(FrameRef)));
  check(lengths.has_value() == column->variable() && (!lengths || std::ranges::equal(lengths->shape, lead)) &&
        (!present || std::ranges::equal(present->shape, lead)));
  for (size_t i = 0; lengths && i < element_count(lead); ++i) {
    const auto length = load<uint64_t>(&lengths->bytes[i * sizeof(int64_t)]);
    check(length <= kMaxStepBytes && length * column->bytes == FrameRef::at(values->bytes.data(), i).bytes);
  }
}

// A mask in the batch's `padded` group has its field's name too, so the dtype tells the two apart.
const ColumnSpec* ReceivedReply::undecoded(const SentColumn& batch_column) const {
  return batch_column.arrays[0]->dtype == DType::uint8 ? undecoded(batch_column.name) : nullptr;
}

const ColumnSpec* ReceivedReply::undecoded(std::string_view name) const {
  const int64_t index = undecoded_ ? undecoded_->find(name) : -1;
  return index >= 0 ? &undecoded_->columns[index] : nullptr;
}

void ReceivedReply::check_alike(const ReceivedReply& other) const {
  for (size_t i = 0; i < reply_.arrays.size(); ++i) check(alike(reply_.arrays[i], other.reply_.arrays[i]));
  check_has_all_of(other);
  other.check_has_all_of(*this);
}

void ReceivedReply::check_has_all_of(const ReceivedReply& other) const {
  for (size_t group = 0; group < reply_.columns.size(); ++group) {
    const std::vector<SentColumn>& batch_columns = reply_.columns[group];
    for (size_t i = 0; const SentColumn& theirs : other.reply_.columns[group]) {
      const SentColumn* own = find_column(batch_columns, theirs.name, i++);
      if (own != nullptr && is_alike(*own, other, theirs)) continue;
      fail<SchemaError>(
          "the shards differ in field {}; if add_field() or restore() was interrupted, call it again",
          quote(plain_name(theirs.name)));
    }
  }
}

bool ReceivedReply::is_alike(const SentColumn& batch_column, const ReceivedReply& other,
                             const SentColumn& theirs) const {
  const auto& [values, lengths, present] = batch_column.arrays;
  if (!alike(lengths, theirs.arrays[1]) || !alike(present, theirs.arrays[2])) return false;
  const ColumnSpec* column = undecoded(batch_column);
  const ColumnSpec* their_column = other.undecoded(theirs);
  if (column == nullptr || their_column == nullptr)
    return column == their_column &&
           alike(values, theirs.arrays[0], lengths ? lengths->shape.size() : SIZE_MAX);
  return column->dtype() == their_column->dtype() && column->shape == their_column->shape &&
         alike(values, theirs.arrays[0], values->shape.size() - 1);
}

Batch ReceivedReply::rows(size_t first, size_t count) const {
  Batch batch;
  for (size_t i = 0; i < kBatchArrays.size(); ++i)
    batch.*kBatchArrays[i] = rows_of(reply_.arrays[i], first, count);
  for (size_t group = 0; group < kColumnGroups.size(); ++group) {
    for (const SentColumn& sent : reply_.columns[group]) {
      Column& batch_column = (batch.*kColumnGroups[group]).emplace_back(Column{sent.name, {}});
      for (size_t i = 0; i < kColumnArrays.size(); ++i)
        batch_column.*kColumnArrays[i] = rows_of(sent.arrays[i], first, count);
      if (sent.losses) batch_column.losses = *sent.losses;
    }
  }
  return batch;
}

}  // namespace replaydb
