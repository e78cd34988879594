#include "codec/continuity.h"

namespace replaydb {

// Equal for a next_X and an X of equal values, and zero if the step lacks the column.
uint64_t ContinuityCheck::fingerprint(const ColumnSpec& column, std::optional<DType> compared_as,
                                      const FrameMemory& frames, const ColumnBytes& value) {
  if (!value.present) return 0;
  const ByteSpan bytes = value.bytes;
  if (!compared_as) return 1 | (column.framed() ? FrameEncoder::fingerprint(column, frames) : hash64(bytes));
  if (column.stored_dtype == *compared_as) return 1 | hash64(bytes);
  const size_t count = bytes.size() / dtype_size(column.stored_dtype);
  compared_.resize(count * dtype_size(*compared_as));
  // A value that does not fit is not the other's.
  const bool fits =
      cast_items(column.stored_dtype, bytes.data(), *compared_as, compared_.data(), count) == count;
  return 1 | (fits ? hash64(compared_) : ~hash64(bytes));
}

bool ContinuityCheck::continues(const Schema& schema, std::span<const ColumnBytes> step,
                                const FrameMemory& frames, bool open, std::vector<uint64_t>& successors) {
  bool same = open;
  successors.resize(schema.successors.size());
  for (size_t i = 0; i < successors.size(); ++i) {
    const ColumnSpec& next = schema.columns[schema.successors[i]];
    if (!schema.must_match(next)) continue;  // its fingerprint stays zero, as if the step lacked it
    const auto of = [&](const ColumnSpec& column) {
      return fingerprint(column, next.compared_as, frames, step[column.index]);
    };
    const uint64_t expected = std::exchange(successors[i], of(next));
    const uint64_t actual = same && expected != 0 ? of(schema.columns[next.predecessor]) : 0;
    if (actual != 0 && actual != expected) same = false;
  }
  return same;
}

}  // namespace replaydb
