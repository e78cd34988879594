#include "codec/step_encoder.h"

namespace replaydb {

void StepEncoder::use_schema(const Schema& schema) {
  schema_ = &schema;
  agents_.emplace(schema);
  blobs_.forget_columns();
}

uint64_t StepEncoder::encode(std::span<const ColumnBytes> step, FrameMemory& memory) {
  row_.assign(schema_->row_bytes, std::byte{0});
  for (const ColumnSpec& column : schema_->columns) {
    if (!step[column.index].present || column.late) continue;
    if (column.field.optional)
      row_[kRowHeaderBytes + column.presence_bit / 8] |= std::byte{1} << (column.presence_bit % 8);
    const ByteSpan bytes = step[column.index].bytes;
    if (!column.framed() && !bytes.empty())
      copy_field(row_.data() + column.offset, bytes.data(), bytes.size());
  }
  if (schema_->framed.empty()) return UINT64_MAX;
  // Key tiles leave a quarter of the limit to the planes' hashes, which save more space per byte.
  const int64_t key_room =
      static_cast<int64_t>(memory_limit_ - memory_limit_ / 4) - static_cast<int64_t>(memory_bytes_);
  const size_t before = memory.bytes();
  const uint64_t needs_from = frames_.encode(*schema_, step, memory, key_room, row_.data());
  recount(before, memory.bytes());
  return needs_from;
}

uint64_t StepEncoder::import_encoded(ByteSpan sent_row, std::span<const AddressedTile> tiles,
                                     FrameMemory& memory) {
  row_.resize(schema_->row_bytes);
  copy_bytes(row_.data() + kRowHeaderBytes, sent_row);
  const size_t before = memory.bytes();
  const uint64_t needs_from = frames_.mover().move(*schema_, tiles, memory, row_.data());
  recount(before, memory.bytes());
  return needs_from;
}

uint64_t fingerprint_of(const ColumnSpec& column, std::optional<DType> compared_as, const ColumnBytes& value,
                        Bytes& scratch) {
  if (!value.present) return 0;
  const ByteSpan bytes = value.bytes;
  if (!compared_as || column.stored_dtype == *compared_as) return 1 | hash64(bytes);
  const size_t count = bytes.size() / dtype_size(column.stored_dtype);
  scratch.resize(count * dtype_size(*compared_as));
  // A value that does not fit the common dtype cannot equal the other column's value.
  const bool fits =
      cast_items(column.stored_dtype, bytes.data(), *compared_as, scratch.data(), count) == count;
  return 1 | (fits ? hash64(scratch) : ~hash64(bytes));
}

// As fingerprint_of(), but frames are not hashed again.
uint64_t StepEncoder::fingerprint(const ColumnSpec& column, std::optional<DType> compared_as,
                                  const FrameMemory& memory, const ColumnBytes& value) {
  if (value.was_video) return 0;  // one picture may have been stored twice, with different losses
  if (value.present && column.framed() && !compared_as) return 1 | FrameEncoder::fingerprint(column, memory);
  return fingerprint_of(column, compared_as, value, compared_);
}

bool StepEncoder::continues_episode(std::span<const ColumnBytes> step, const FrameMemory& memory, bool open,
                                    std::vector<uint64_t>& successors) {
  bool same = open;
  successors.resize(schema_->successors.size());
  for (size_t i = 0; i < successors.size(); ++i) {
    const ColumnSpec& next = schema_->columns[schema_->successors[i]];
    if (!schema_->must_match(next)) continue;  // its fingerprint stays zero, as if the step lacked it
    const auto of = [&](const ColumnSpec& column) {
      return fingerprint(column, next.compared_as, memory, step[column.index]);
    };
    const uint64_t expected = std::exchange(successors[i], of(next));
    const uint64_t actual = same && expected != 0 ? of(schema_->columns[next.predecessor]) : 0;
    if (actual != 0 && actual != expected) same = false;
  }
  return same;
}

}  // namespace replaydb
