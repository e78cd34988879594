#pragma once

#include "codec/blob.h"
#include "schema/agents.h"

namespace replaydb {

// The value of an update or of a late column, as a cell holds it (see BlobEncoder::encode_cell).
struct EncodedValue {
  uint32_t column = 0;
  ByteSpan bytes;
};

// An X and a next_X with equal values get equal fingerprints. Zero matches any value, and stands for a column
// that the step lacks. `compared_as` is that of next_X.
uint64_t fingerprint_of(const ColumnSpec& column, std::optional<DType> compared_as, const ColumnBytes& value,
                        Bytes& scratch);

// Turns a step's column values into a row, and into tiles that go to a HeapSink. It owns the latest row. The
// caller owns a FrameMemory for each stream, and the encoder counts their bytes. One thread at a time.
class StepEncoder {
 public:
  // `memory_limit` is for the FrameMemory of all streams together.
  StepEncoder(HeapSink& heap, uint64_t memory_limit)
      : memory_limit_(memory_limit), frames_(heap, static_cast<int64_t>(memory_limit * 3 / 8)) {}

  // Call it before the first step. The schema must stay alive for as long as steps are encoded with it.
  void use_schema(const Schema& schema);

  // Both fill row(), except for its header, and return the oldest heap address that the row needs.
  uint64_t encode(std::span<const ColumnBytes> step, FrameMemory& memory);
  // For a step that another process has encoded. `sent_row` has no header.
  uint64_t import_encoded(ByteSpan sent_row, std::span<const AddressedTile> tiles, FrameMemory& memory);

  [[nodiscard]] std::span<std::byte> row() { return row_; }
  [[nodiscard]] bool ends_episode() const { return agents_->episode_ended(row_.data()); }
  // Whether the step just encoded continues its stream's episode: the episode must be `open`, and each X must
  // equal the previous step's next_X. `successors` has a fingerprint of each next_X, and gets this step's.
  bool continues_episode(std::span<const ColumnBytes> step, const FrameMemory& memory, bool open,
                         std::vector<uint64_t>& successors);

  // The bytes are valid until the next cell is encoded.
  EncodedValue encode_cell(size_t column, const ColumnBytes& value) {
    return {static_cast<uint32_t>(column), blobs_.encode_cell(schema_->columns[column], value)};
  }
  void each_late_cell(std::span<const ColumnBytes> step, const auto& visit) {
    for (const ColumnSpec& column : schema_->late_columns()) {
      if (step[column.index].present) visit(encode_cell(column.index, step[column.index]));
    }
  }

  // The encoder itself only stops keeping key tiles. Over the limit, the caller picks a stream to forget.
  [[nodiscard]] uint64_t memory_bytes() const { return memory_bytes_; }
  // Call it before a FrameMemory is destroyed, or else reset the count once all of them are.
  void forget(FrameMemory& memory) { memory_bytes_ -= std::exchange(memory, {}).bytes(); }
  void reset_memory_bytes() { memory_bytes_ = 0; }
  // Counts other bytes that the caller keeps for a stream's frames, and that have changed in size.
  void recount(size_t before, size_t after) { memory_bytes_ += after - before; }

 private:
  uint64_t fingerprint(const ColumnSpec& column, std::optional<DType> compared_as, const FrameMemory& memory,
                       const ColumnBytes& value);

  const uint64_t memory_limit_;
  uint64_t memory_bytes_ = 0;
  const Schema* schema_ = nullptr;
  std::optional<Agents> agents_;
  Bytes row_;
  Bytes compared_;
  FrameEncoder frames_;
  BlobEncoder blobs_;
};

}  // namespace replaydb
