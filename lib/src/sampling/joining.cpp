#include "sampling/joining.h"

#include <numeric>

#include "base/bytes.h"

namespace replaydb {
namespace {

size_t lead_of(const Column& column, size_t batch_lead) {
  return column.lengths ? column.lengths.shape.size() : batch_lead;
}

// `lead` counts the leading axes of the batch's values.
void scatter(const Array& from, std::span<const size_t> rows, size_t lead, const Array& to) {
  const size_t inner = lead == 2 && to.shape.size() > 1 ? to.shape[1] : 1;
  const size_t stride = to.bytes() / to.shape[0] / inner;
  const size_t bytes = from.bytes() / from.shape[0] / inner;
  const std::byte* in = from.data.get();
  for (const size_t row : rows) {
    std::byte* out = to.data.get() + row * inner * stride;
    if (bytes == stride) {
      copy_field(out, in, inner * bytes);
      in += inner * bytes;
      continue;
    }
    for (size_t i = 0; i < inner; ++i, in += bytes, out += stride) {
      std::memcpy(out, in, bytes);
      std::memset(out + bytes, 0, stride - bytes);
    }
  }
}

Array join_arrays(const ArrayPool& arrays, std::span<const Array* const> parts, std::span<const size_t> order,
                  size_t lead) {
  if (!*parts[0]) return {};
  Shape shape = parts[0]->shape;
  shape[0] = std::ssize(order);
  for (const Array* part : parts) {
    if (shape.size() > lead) shape[lead] = std::max(shape[lead], part->shape[lead]);
  }
  Array joined = arrays.make(parts[0]->dtype, shape);
  for (const Array* part : parts) {
    scatter(*part, order.first(part->shape[0]), lead, joined);
    order = order.subspan(part->shape[0]);
  }
  return joined;
}

void replace_in(const ArrayPool& arrays, Array& array, std::span<const size_t> rows, const Array& part,
                size_t lead) {
  if (!array) return;
  if (array.shape.size() > lead && part.shape[lead] > array.shape[lead]) {
    Shape shape = array.shape;
    shape[lead] = part.shape[lead];
    std::vector<size_t> all(shape[0]);
    std::iota(all.begin(), all.end(), 0);
    const Array narrow = std::exchange(array, arrays.make(array.dtype, shape));
    scatter(narrow, all, lead, array);
  }
  scatter(part, rows, lead, array);
}

}  // namespace

Batch join_batches(const ArrayPool& arrays, const std::vector<Batch>& parts, std::span<const size_t> order) {
  const size_t lead = parts[0].ids.shape.size();
  std::vector<const Array*> pieces(parts.size());
  Batch batch;
  for (const auto member : kBatchArrays) {
    for (size_t i = 0; i < parts.size(); ++i) pieces[i] = &(parts[i].*member);
    batch.*member = join_arrays(arrays, pieces, order, lead);
  }
  std::vector<const Column*> columns(parts.size());
  for (const auto group : kColumnGroups) {
    for (const Column& first : parts[0].*group) {
      for (size_t i = 0; i < parts.size(); ++i) {
        columns[i] = find_column(parts[i].*group, first.name, (batch.*group).size());
        if (columns[i] == nullptr) fail<SchemaError>("field {} is not in every source", quote(first.name));
      }
      Column& column = (batch.*group).emplace_back(Column{first.name, {}});
      for (const Column* part : columns) column.losses = column.losses ? column.losses : part->losses;
      for (const auto member : kColumnArrays) {
        for (size_t i = 0; i < parts.size(); ++i) pieces[i] = &(columns[i]->*member);
        column.*member = join_arrays(arrays, pieces, order, lead_of(first, lead));
      }
    }
  }
  return batch;
}

void replace_rows(const ArrayPool& arrays, Batch& batch, std::span<const size_t> rows, const Batch& part) {
  const size_t lead = batch.ids.shape.size();
  for (const auto member : kBatchArrays) replace_in(arrays, batch.*member, rows, part.*member, lead);
  for (const auto group : kColumnGroups) {
    for (size_t i = 0; i < (batch.*group).size(); ++i) {
      for (const auto member : kColumnArrays)
        replace_in(arrays, (batch.*group)[i].*member, rows, (part.*group)[i].*member,
                   lead_of((part.*group)[i], lead));
    }
  }
}

}  // namespace replaydb
