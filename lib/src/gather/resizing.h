#pragma once

#include <map>

#include "replaydb/sampler.h"
#include "schema/reduce.h"
#include "schema/schema.h"

// Plans the `resize` of one reading call. A plan is immutable, so the threads of the
// call share it.
namespace replaydb {

// Returns a field as a read with `resize` gives it. Names cover fields as those of declarations do.
Field as_resized(Field field, const Resize& resize);

// How one column is resized. A value is decoded into a thread's buffer, and reduced from there into the
// batch.
struct ResizedColumn {
  // The column with its lossy frames decoded at a smaller scale, which is quicker.
  struct Shrunken {
    ColumnSpec column;
    Reducer reducer;
  };

  Shape shape;  // in the batch; a variable axis counts 1
  size_t bytes;
  Reducer reducer;
  std::optional<Shrunken> shrunken{};
};

class ResizePlan {
 public:
  ResizePlan() = default;
  // Throws if a name or a size is wrong, or if one of the `columns` to be resized holds no images.
  ResizePlan(const Schema& schema, const Resize& resize, std::span<const size_t> columns);

  // Returns null for a column that keeps its size.
  [[nodiscard]] const ResizedColumn* find(const ColumnSpec& column) const {
    const auto found = columns_.find(column.index);
    return found != columns_.end() ? &found->second : nullptr;
  }
  // The size of one of the column's values in the batch.
  [[nodiscard]] size_t bytes_of(const ColumnSpec& column) const {
    const ResizedColumn* resized = find(column);
    return resized != nullptr ? resized->bytes : column.sampled_bytes();
  }
  // The size of the buffers that each thread needs.
  [[nodiscard]] size_t buffer_bytes() const { return buffer_bytes_; }

 private:
  std::map<size_t, ResizedColumn> columns_;
  size_t buffer_bytes_ = 0;
};

}  // namespace replaydb
