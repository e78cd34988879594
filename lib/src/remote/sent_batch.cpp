#include "remote/sent_batch.h"

#include "codec/frame_ref.h"
#include "sampling/joining.h"
#include "schema/names.h"

namespace replaydb {
namespace {

constexpr const char* kWhat = "a shard's answer";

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

Array rows_of(const std::optional<SentArray>& sent, size_t first, size_t count) {
  if (!sent) return {};
  Shape shape = sent->shape;
  const size_t row_bytes = sent->bytes.size() / std::exchange(shape[0], static_cast<int64_t>(count));
  auto* data = const_cast<std::byte*>(sent->bytes.data()) + first * row_bytes;
  return {sent->dtype, std::move(shape), {std::shared_ptr<void>(), data}};
}

}  // namespace

Bytes encode_answer(Answer answer, const Batch& batch, const Undecoded& undecoded) {
  size_t bytes = undecoded.tiles.bytes();
  const auto send = [&](const Array& array) -> std::optional<SentArray> {
    if (!array) return {};
    bytes += array.bytes();
    return SentArray{array.dtype, array.shape, {array.data.get(), array.bytes()}};
  };
  answer.rows = batch.ids.shape[0];
  for (size_t i = 0; i < kBatchArrays.size(); ++i) answer.arrays[i] = send(batch.*kBatchArrays[i]);
  for (size_t group = 0; group < kColumnGroups.size(); ++group) {
    for (const Column& column : batch.*kColumnGroups[group]) {
      SentColumn& sent = answer.columns[group].emplace_back(SentColumn{column.name});
      for (size_t i = 0; i < kColumnArrays.size(); ++i) sent.arrays[i] = send(column.*kColumnArrays[i]);
      if (column.losses) sent.losses = {*column.losses};
    }
  }
  SchemaRecord leaves;
  for (const auto& [name, leaf] : undecoded.leaves) leaves.leaves.push_back(leaf);
  if (!leaves.leaves.empty()) answer.undecoded = encode_record(leaves);
  answer.tiles = undecoded.tiles.list();
  return encode_message(answer, bytes);
}

ArrivedAnswer::ArrivedAnswer(ByteSpan message) : answer_(decode_record<Answer>(message, kWhat)) {
  if (answer_.rows == 0) return;
  if (!answer_.undecoded.empty()) undecoded_ = Schema::decode(answer_.undecoded);
  for (const auto& array : answer_.arrays) {
    if (array) check_array(*array);
  }
  const auto& ids = answer_.arrays[0];
  const auto& weights = answer_.arrays[1];
  check(ids && ids->dtype == DType::int64 && ids->shape.size() <= 2);
  check(weights && weights->dtype == DType::float32 && weights->shape.size() == 1);
  for (const SentColumn& column : answer_.columns[0])
    check(undecoded(column.name) == nullptr || (column.arrays[0] && column.arrays[0]->dtype == DType::uint8));
  for (const auto& group : answer_.columns) {
    for (const SentColumn& column : group) check_column(column);
  }
}

void ArrivedAnswer::check_array(const SentArray& array) const {
  check(is_known(array.dtype) && !array.shape.empty() && std::cmp_equal(array.shape[0], answer_.rows));
  size_t bytes = dtype_size(array.dtype);
  for (const int64_t axis : array.shape) check(axis >= 0 && !__builtin_mul_overflow(bytes, axis, &bytes));
  check(bytes == array.bytes.size());
}

void ArrivedAnswer::check_column(const SentColumn& column) const {
  const auto& [values, lengths, present] = column.arrays;
  for (const auto& array : column.arrays) {
    if (array) check_array(*array);
  }
  check(values && (!lengths || lengths->dtype == DType::int64) &&
        (!present || present->dtype == DType::boolean));
  check(answer_.arrays[0]->shape.size() == 1 ||
        (values->shape.size() > 1 && values->shape[1] == answer_.arrays[0]->shape[1]));
  const Leaf* leaf = undecoded(column);
  if (leaf == nullptr) return;
  const auto lead = std::span(values->shape).first(values->shape.size() - 1);
  check(!lead.empty() && lead.size() <= 2 &&
        std::cmp_equal(values->shape.back(), leaf->planes * sizeof(FrameRef)));
  check(lengths.has_value() == leaf->variable() && (!lengths || std::ranges::equal(lengths->shape, lead)) &&
        (!present || std::ranges::equal(present->shape, lead)));
  for (size_t i = 0; lengths && i < element_count(lead); ++i) {
    const auto length = load<uint64_t>(&lengths->bytes[i * sizeof(int64_t)]);
    check(length <= kMaxStepBytes && length * leaf->bytes == FrameRef::at(values->bytes.data(), i).bytes);
  }
}

// A column of `padded` may have a field's name too.
const Leaf* ArrivedAnswer::undecoded(const SentColumn& column) const {
  return column.arrays[0]->dtype == DType::uint8 ? undecoded(column.name) : nullptr;
}

const Leaf* ArrivedAnswer::undecoded(std::string_view name) const {
  const int64_t index = undecoded_ ? undecoded_->find(name) : -1;
  return index >= 0 ? &undecoded_->leaves[index] : nullptr;
}

void ArrivedAnswer::check_alike(const ArrivedAnswer& other) const {
  for (size_t i = 0; i < answer_.arrays.size(); ++i) check(alike(answer_.arrays[i], other.answer_.arrays[i]));
  check_has_all_of(other);
  other.check_has_all_of(*this);
}

void ArrivedAnswer::check_has_all_of(const ArrivedAnswer& other) const {
  for (size_t group = 0; group < answer_.columns.size(); ++group) {
    const std::vector<SentColumn>& columns = answer_.columns[group];
    for (size_t i = 0; const SentColumn& theirs : other.answer_.columns[group]) {
      const SentColumn* own = find_column(columns, theirs.name, i++);
      if (own != nullptr && is_alike(*own, other, theirs)) continue;
      fail<SchemaError>(
          "the shards differ in field {}; if add_field() or restore() was interrupted, call it again",
          quote(plain_name(theirs.name)));
    }
  }
}

bool ArrivedAnswer::is_alike(const SentColumn& column, const ArrivedAnswer& other,
                             const SentColumn& theirs) const {
  const auto& [values, lengths, present] = column.arrays;
  if (!alike(lengths, theirs.arrays[1]) || !alike(present, theirs.arrays[2])) return false;
  const Leaf* leaf = undecoded(column);
  const Leaf* their_leaf = other.undecoded(theirs);
  if (leaf == nullptr || their_leaf == nullptr)
    return leaf == their_leaf && alike(values, theirs.arrays[0], lengths ? lengths->shape.size() : SIZE_MAX);
  return leaf->dtype() == their_leaf->dtype() && leaf->shape == their_leaf->shape &&
         alike(values, theirs.arrays[0], values->shape.size() - 1);
}

Batch ArrivedAnswer::rows(size_t first, size_t count) const {
  Batch batch;
  for (size_t i = 0; i < kBatchArrays.size(); ++i)
    batch.*kBatchArrays[i] = rows_of(answer_.arrays[i], first, count);
  for (size_t group = 0; group < kColumnGroups.size(); ++group) {
    for (const SentColumn& sent : answer_.columns[group]) {
      Column& column = (batch.*kColumnGroups[group]).emplace_back(Column{sent.name, {}});
      for (size_t i = 0; i < kColumnArrays.size(); ++i)
        column.*kColumnArrays[i] = rows_of(sent.arrays[i], first, count);
      if (sent.losses) column.losses = *sent.losses;
    }
  }
  return batch;
}

}  // namespace replaydb
