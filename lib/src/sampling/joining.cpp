#include "sampling/joining.h"

#include <numeric>

#include "base/bytes.h"
#include "gather/text_columns.h"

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

bool holds_texts(const Column& column) { return column.values && column.values.dtype == DType::text; }

// Notes the texts of row i of `from` as those of rows[i].
void scatter_texts(const Column& from, std::span<const size_t> rows, std::span<std::string_view> texts) {
  const size_t each = from.lengths.size() / std::max<size_t>(rows.size(), 1);
  for (size_t i = 0; i < from.lengths.size(); ++i) texts[rows[i / each] * each + i % each] = from.text(i);
}

void join_columns(const ArrayPool& arrays, std::span<const Column* const> parts,
                  std::span<const size_t> order, size_t lead, Column& joined) {
  std::vector<const Array*> pieces(parts.size());
  const bool texts = holds_texts(*parts[0]);
  for (const auto member : std::span(kColumnArrays).subspan(texts ? 1 : 0)) {
    for (size_t i = 0; i < parts.size(); ++i) pieces[i] = &(parts[i]->*member);
    joined.*member = join_arrays(arrays, pieces, order, lead_of(*parts[0], lead));
  }
  if (!texts) return;
  std::vector<std::string_view> all(joined.lengths.size());
  for (const Column* part : parts) {
    scatter_texts(*part, order.first(part->lengths.shape[0]), all);
    order = order.subspan(part->lengths.shape[0]);
  }
  fill_texts(arrays, joined, all);
}

void replace_in(const ArrayPool& arrays, Column& column, std::span<const size_t> rows, const Column& part,
                size_t lead) {
  const Column before = holds_texts(column) ? column : Column();  // keeps the old texts alive
  std::vector<std::string_view> texts(before.values ? column.lengths.size() : 0);
  for (size_t i = 0; i < texts.size(); ++i) texts[i] = before.text(i);
  for (const auto member : std::span(kColumnArrays).subspan(before.values ? 1 : 0))
    replace_in(arrays, column.*member, rows, part.*member, lead_of(part, lead));
  if (!before.values) return;
  scatter_texts(part, rows, texts);
  fill_texts(arrays, column, texts);
}

Array blank_array(const ArrayPool& arrays, const Array& like, size_t rows) {
  if (!like) return {};
  Shape shape = like.shape;
  shape[0] = static_cast<int64_t>(rows);
  if (like.dtype == DType::text) shape.back() = 0;
  Array blank = arrays.make(like.dtype, std::move(shape));
  std::memset(blank.data.get(), 0, blank.bytes());
  return blank;
}

Batch blank_batch(const ArrayPool& arrays, const Batch& like, size_t rows) {
  Batch batch;
  for (const auto member : kBatchArrays) batch.*member = blank_array(arrays, like.*member, rows);
  for (const auto group : kColumnGroups) {
    for (const Column& model : like.*group) {
      Column& column =
          (batch.*group).emplace_back(Column{.name = model.name, .values = {}, .losses = model.losses});
      for (const auto member : kColumnArrays) column.*member = blank_array(arrays, model.*member, rows);
    }
  }
  return batch;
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
      join_columns(arrays, columns, order, lead, column);
    }
  }
  return batch;
}

void copy_piece(const ArrayPool& arrays, const Batch& piece, size_t first, size_t count, size_t whole_rows,
                Batch& whole) {
  if (first == 0) whole = blank_batch(arrays, piece, whole_rows);
  std::vector<size_t> rows(count);
  std::iota(rows.begin(), rows.end(), first);
  const size_t lead = std::max<size_t>(whole.ids.shape.size(), 1);
  for (const auto member : kBatchArrays) replace_in(arrays, whole.*member, rows, piece.*member, lead);
  for (const auto group : kColumnGroups) {
    for (size_t i = 0; i < (whole.*group).size(); ++i)
      replace_in(arrays, (whole.*group)[i], rows, (piece.*group)[i], lead);
  }
}

}  // namespace replaydb
