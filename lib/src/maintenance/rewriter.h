#pragma once

#include <unordered_map>

#include "codec/step_encoder.h"
#include "maintenance/late_columns.h"
#include "maintenance/scanner.h"
#include "write/live_segments.h"
#include "write/segment_builder.h"

namespace replaydb {

// Encodes steps anew as the live version of an Edit, keeping their ids, streams, times and masses.
// Their updates go into their rows.
class Rewriter : private HeapSink {
 public:
  Rewriter(Edit& edit, std::shared_ptr<const Schema> schema);

  // Takes the steps that `keep` wants, asking oldest first. A step that cannot be read is left out with
  // `skip_damaged`.
  struct Options {
    std::function<bool(const RowRef&, const RowHeader&)> keep{};
    uint64_t id_offset = 0;
    bool skip_damaged = false;
    Progress progress{};
    uint64_t segment_bytes = 2 * kMiB;
    uint64_t first_kept_seq = 0;  // evict_for_capacity() will take the steps before it
  };
  void add(Scanner& source, const Options& options);
  void finish();
  // After finish(). Steps may take more room than before, so a rewrite never evicts for max_disk.
  void evict_for_capacity() { segments_.evict(edit_.root); }

 private:
  static constexpr uint64_t kFrameMemoryLimit = 16 * kMiB;

  struct Chain {
    FrameMemory frames;
    bool kept = false;
  };

  [[nodiscard]] uint64_t next_address() const override { return edit_.root.next_address; }
  void append_tile(ByteSpan tile, size_t column) override;
  void append(std::span<const ColumnBytes> step, RowHeader header, std::optional<float> mass, Chain& chain,
              const StoredJpeg& stored_jpeg);
  WriteBuffer& open_buffer();
  void write_segment();

  Edit& edit_;
  std::shared_ptr<const Schema> schema_;
  LateColumns late_{edit_, *schema_};
  PagePool buffer_pages_{5 * kMiB, Pages::Use::handle};  // keeps one write buffer's
  std::unique_ptr<WriteBuffer> write_buffer_;
  LiveSegments segments_;
  uint64_t segment_bytes_ = 0;
  uint64_t first_kept_seq_ = 0;
  uint64_t first_serial_ = 0;
  StepEncoder encoder_{*this, kFrameMemoryLimit};
  SegmentImage image_;
};

// What a version keeps when its steps are encoded anew.
Version without_steps(const Version& version);

// Puts the steps of the checkpoint that `source` shows in the Edit, with the streams and state of `record`,
// as values that no other version shares. `record` then holds those. `rows` is the schema of the Edit's rows.
void rewrite_checkpoint(Edit& edit, const SchemaRecord& rows, Scanner& source,
                        const Rewriter::Options& options, CheckpointRecord& record);

}  // namespace replaydb
