#include "codec/succession.h"

namespace replaydb {

// Equal for a next_X and an X of equal values, and zero if the step lacks the leaf.
uint64_t Succession::fingerprint(const Leaf& leaf, std::optional<DType> compared_as,
                                 const FrameMemory& frames, const LeafBytes& value) {
  if (!value.present) return 0;
  const ByteSpan bytes = value.bytes;
  if (!compared_as) return 1 | (leaf.framed() ? FrameEncoder::fingerprint(leaf, frames) : hash64(bytes));
  if (leaf.stored_dtype == *compared_as) return 1 | hash64(bytes);
  const size_t count = bytes.size() / dtype_size(leaf.stored_dtype);
  compared_.resize(count * dtype_size(*compared_as));
  // A value that does not fit is not the other's.
  const bool fits =
      cast_items(leaf.stored_dtype, bytes.data(), *compared_as, compared_.data(), count) == count;
  return 1 | (fits ? hash64(compared_) : ~hash64(bytes));
}

bool Succession::continues(const Schema& schema, std::span<const LeafBytes> step, const FrameMemory& frames,
                           bool open, std::vector<uint64_t>& successors) {
  bool same = open;
  successors.resize(schema.successors.size());
  for (size_t i = 0; i < successors.size(); ++i) {
    const Leaf& next = schema.leaves[schema.successors[i]];
    if (!schema.must_match(next)) continue;  // its fingerprint stays zero, as if the step lacked it
    const auto of = [&](const Leaf& leaf) {
      return fingerprint(leaf, next.compared_as, frames, step[leaf.index]);
    };
    const uint64_t expected = std::exchange(successors[i], of(next));
    const uint64_t actual = same && expected != 0 ? of(schema.leaves[next.predecessor]) : 0;
    if (actual != 0 && actual != expected) same = false;
  }
  return same;
}

}  // namespace replaydb
