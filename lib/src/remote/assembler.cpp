#include "remote/assembler.h"

#include "gather/text_columns.h"
#include "sampling/joining.h"
#include "schema/reduce.h"

namespace replaydb {
namespace {

constexpr size_t kTaskBytes = 256 * kKiB;  // enough to pay for waking a thread

}  // namespace

Batch Assembler::assemble(std::span<const Share> shares) {
  std::vector<Batch> pieces;
  std::vector<size_t> order;
  std::vector<std::vector<PendingColumn>> pending(shares.size());
  for (const Share& share : shares) {
    std::vector<PendingColumn>& batch_columns = pending[pieces.size()];
    Batch& piece = pieces.emplace_back(share.reply->rows(share.first_row, share.places.size()));
    order.insert(order.end(), share.places.begin(), share.places.end());
    // Each shard has cut its values into frames in its own way, so frame references are taken out before the
    // join.
    for (Column& batch_column : piece.columns) {
      if (const ColumnSpec* column = share.reply->undecoded(batch_column.name))
        batch_columns.push_back({column, std::exchange(batch_column.values, {})});
    }
    std::ranges::sort(batch_columns, {}, [](const PendingColumn& batch_column) {
      return batch_column.column->decoding_order();
    });
  }
  Batch batch = join_batches(arrays_, pieces, order);
  size_t row_bytes = 0;
  for (Column& batch_column : batch.columns) {
    if (batch_column.values) continue;
    for (std::vector<PendingColumn>& batch_columns : pending) {
      PendingColumn& own = *std::ranges::find(batch_columns, batch_column.name,
                                              [](const PendingColumn& each) { return each.column->name(); });
      if (!batch_column.values) allocate(batch_column, own, order.size());
      own.values = batch_column.values;
      own.starts = batch_column.starts;
    }
    row_bytes += batch_column.values.bytes() / order.size();
  }
  if (row_bytes > 0) decode(shares, pending, row_bytes);
  return batch;
}

void Assembler::allocate(Column& batch_column, const PendingColumn& like, size_t rows) const {
  const ColumnSpec& column = *like.column;
  if (is_text(column.field)) {
    allocate_texts(arrays_, batch_column);
    return;
  }
  Shape shape(like.refs.shape.begin(), like.refs.shape.end() - 1);
  const size_t lead = shape.size();
  shape[0] = static_cast<int64_t>(rows);
  shape.insert(shape.end(), column.shape.begin(), column.shape.end());
  if (column.variable()) shape[lead] = longest_of(batch_column);
  batch_column.values = arrays_.make(column.dtype(), std::move(shape));
}

void Assembler::decode(std::span<const Share> shares, std::span<const std::vector<PendingColumn>> pending,
                       size_t row_bytes) {
  struct Task {
    size_t share;
    size_t begin;
    size_t end;
  };
  std::vector<Task> tasks;
  const size_t rows_each = kTaskBytes / row_bytes + 1;
  for (size_t share = 0; share < shares.size(); ++share) {
    for (size_t row = 0, rows = shares[share].places.size(); row < rows; row += rows_each)
      tasks.push_back({share, row, std::min(rows, row + rows_each)});
  }
  const size_t workers = std::clamp<size_t>(pending[0][0].values.shape[0] / rows_each, 1, cpus_);
  const Lock calls(calls_);
  while (workers_.size() < workers) workers_.emplace_back();
  pool_.run(tasks.size(), workers, [&](size_t task, size_t index) {
    const auto [share, begin, end] = tasks[task];
    Worker& worker = workers_[index];
    worker.tiles.use(shares[share].reply->reply().tiles);
    worker.decoder.forget_tiles();  // each shard has its own addresses
    for (size_t row = begin; row < end; ++row)
      decode_row(worker.decoder, pending[share], row, shares[share].places[row]);
  });
}

// Decodes one step at a time, since the columns of a step share frames.
void Assembler::decode_row(FrameDecoder& decoder, std::span<const PendingColumn> batch_columns, size_t row,
                           size_t place) {
  for (size_t nth = 0, most = 1; nth < most; ++nth) {
    for (const auto& [column, refs, values, starts] : batch_columns) {
      const size_t steps = refs.shape.size() > 2 ? refs.shape[1] : 1;
      most = std::max(most, steps);
      if (nth >= steps) continue;
      const size_t stride = values.bytes() / values.shape[0] / steps;
      const std::byte* step_refs = refs.data.get() + (row * steps + nth) * refs.shape.back();
      const size_t index = place * steps + nth;
      std::byte* out = values.data.get() + (starts ? starts.as<int64_t>()[index] : index * stride);
      // No frame has zero bytes, so such a reference stands for padding, or for a value that is absent or
      // empty.
      const FrameRef first = FrameRef::at(step_refs, 0);
      const size_t length = first.bytes == 0 ? 0 : column->variable() ? first.bytes / column->bytes : 1;
      const size_t bytes = length * column->sampled_bytes();
      if (!starts) std::memset(out + bytes, 0, stride - bytes);
      if (bytes > 0) decoder.decode(*column, step_refs, false, out);
    }
  }
}

}  // namespace replaydb
