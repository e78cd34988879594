#pragma once

#include <unordered_map>

#include "codec/step_encoder.h"
#include "maintenance/episode_cutter.h"
#include "maintenance/late_columns.h"
#include "maintenance/scanner.h"
#include "maintenance/transcoder.h"
#include "write/live_segments.h"
#include "write/segment_builder.h"

namespace replaydb {

// Encodes stored steps again as the live version of an Edit, keeping their ids, streams, times and masses.
// Values are converted where the schemas differ. Updated values go into the new rows, except those of late
// columns. It owns the segment being built. Only the thread that has the Edit may call it.
class Rewriter : private HeapSink {
 public:
  Rewriter(Edit& edit, std::shared_ptr<const Schema> schema);

  // add() asks `keep` about each step, oldest first, and copies the steps that it accepts. With
  // `skip_damaged`, a step that cannot be read is left out.
  struct Options {
    std::function<bool(const RowRef&, const RowHeader&)> keep{};
    uint64_t id_offset = 0;
    bool skip_damaged = false;
    Progress progress{};
    uint64_t segment_bytes = 2 * kMiB;
    uint64_t first_kept_seq = 0;  // evict_for_capacity() will evict the steps before this seq
  };
  void add(Scanner& source, const Options& options);
  void finish();
  // Call this after finish(). Steps may take more room than before, so a rewrite never evicts for max_disk.
  void evict_for_capacity() { segments_.evict(edit_.root); }

 private:
  static constexpr uint64_t kFrameMemoryLimit = 16 * kMiB;

  // Consecutive steps of one stream, which may share frames.
  struct Chain {
    FrameMemory frames;
    bool kept = false;  // whether the latest step was copied
    EpisodeCutter cutter;
  };

  [[nodiscard]] uint64_t next_address() const override { return edit_.root.next_address; }
  void append_tile(ByteSpan tile, size_t column) override;
  void append(std::span<const ColumnBytes> step, RowHeader header, std::optional<float> mass, Chain& chain);
  WriteBuffer& open_buffer();
  void write_segment();

  Edit& edit_;
  std::shared_ptr<const Schema> schema_;
  LateColumns late_{edit_, *schema_};
  PagePool buffer_pages_{5 * kMiB, Pages::Use::handle};  // keeps one write buffer's memory
  std::unique_ptr<WriteBuffer> write_buffer_;
  LiveSegments segments_;
  uint64_t segment_bytes_ = 0;
  uint64_t first_kept_seq_ = 0;
  StepReader* recut_from_ = nullptr;  // the source's reader, if its end flags are not the schema's
  uint64_t first_serial_ = 0;
  StepEncoder encoder_{*this, kFrameMemoryLimit};
  SegmentImage image_;
};

// Returns what a version keeps when its steps are encoded again.
Version without_steps(const Version& version);

// Copies the checkpoint that `source` shows into the Edit: its steps, and the streams and state of `record`.
// No other version shares the copies, and `record` is changed to refer to them. `rows` is the schema of the
// Edit's rows.
void rewrite_checkpoint(Edit& edit, const SchemaRecord& rows, Scanner& source,
                        const Rewriter::Options& options, CheckpointRecord& record);

}  // namespace replaydb
