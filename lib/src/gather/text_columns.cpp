#include "gather/text_columns.h"

#include <algorithm>
#include <numeric>

#include "base/bytes.h"

namespace replaydb {

int64_t longest_of(const Column& column) {
  const auto lengths = column.lengths.as<int64_t>();
  return lengths.empty() ? 0 : std::ranges::max(lengths);
}

size_t allocate_texts(const ArrayPool& arrays, Column& column) {
  const auto lengths = column.lengths.as<int64_t>();
  const size_t total = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  size_t width = longest_of(column);
  column.starts = {};
  if (width * lengths.size() > 2 * total + kMiB) {
    width = total / lengths.size() + 1;
    column.starts = arrays.make(DType::int64, column.lengths.shape);
    std::exclusive_scan(lengths.begin(), lengths.end(), column.starts.as<int64_t>().begin(), int64_t{0});
  }
  Shape shape = column.lengths.shape;
  shape.push_back(static_cast<int64_t>(width));
  column.values = arrays.make(DType::text, std::move(shape));
  return width;
}

void fill_texts(const ArrayPool& arrays, Column& column, std::span<const std::string_view> texts) {
  allocate_texts(arrays, column);
  std::memset(column.values.data.get(), 0, column.values.bytes());
  for (size_t i = 0; i < texts.size(); ++i)
    std::ranges::copy(texts[i], const_cast<char*>(column.text(i).data()));
}

}  // namespace replaydb
