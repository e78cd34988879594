#pragma once

#include "snapshot/committed_state.h"
#include "snapshot/write_buffer.h"

namespace replaydb {

// A snapshot says which steps one call sees, and where they are: a committed state, followed by the handle's
// own write buffers as far as they were filled at one moment. Immutable, so any number of threads may read it
// with no lock. It keeps the write buffers alive, but not the segments on disk: a read that finds a segment
// deleted starts again on a newer snapshot (see Snapshots::read()).
class Snapshot {
 public:
  // `rows_committed` counts the rows that the handle has committed from its earlier write buffers.
  explicit Snapshot(StateRef state, std::vector<BufferExtent> write_buffers = {},
                    uint64_t rows_committed = 0);

  [[nodiscard]] const CommittedState& committed() const { return *state_; }
  [[nodiscard]] const DataFile& data() const { return *state_->data; }
  [[nodiscard]] const Path& directory() const { return data().directory; }
  [[nodiscard]] const File& file() const { return data().file; }
  [[nodiscard]] uint64_t generation() const { return state_->generation; }
  [[nodiscard]] const Root& root() const { return state_->root; }
  [[nodiscard]] const Version& version() const { return state_->version(); }
  [[nodiscard]] const std::shared_ptr<const Schema>& schema() const { return state_->schema; }
  [[nodiscard]] const SegmentTable& table() const { return state_->table; }

  [[nodiscard]] const CommittedChanges& changes() const { return state_->changes; }
  [[nodiscard]] const StepSet& dropped() const { return changes().drops->steps; }
  // Changes whenever dropped() does.
  [[nodiscard]] uint64_t drops_digest() const { return version().changes[Kind::drops].digest; }
  // Whether any step may have an update of `column`. If not, the rows have the current values.
  [[nodiscard]] bool is_updated(const ColumnSpec& column) const { return updated_.may_have(column.index); }

  // Returns the step's newest cell in the write buffers. For a column with frames, the cell is the blob
  // itself.
  [[nodiscard]] std::optional<ByteSpan> buffered_cell(const ColumnSpec& column, uint64_t id) const {
    for (const auto& [write_buffer, fill] : write_buffers_ | std::views::reverse) {
      if (!fill.updated.may_have(column.index)) continue;
      if (const auto cell = write_buffer->cells().find(column.index, id, fill.cells)) return cell;
    }
    return {};
  }

  // The live steps are those of this range that are not dropped. The range already excludes the steps that
  // the capacity will evict when the write buffers are committed.
  [[nodiscard]] uint64_t begin_seq() const { return begin_seq_; }
  [[nodiscard]] uint64_t end_seq() const { return end_seq_; }
  [[nodiscard]] Ranking live() const { return {dropped(), Ranking::Of::others, begin_seq_, end_seq_}; }
  [[nodiscard]] bool is_live(uint64_t seq) const {
    return begin_seq_ <= seq && seq < end_seq_ && !dropped().contains(seq);
  }
  [[nodiscard]] uint64_t size() const { return size_; }
  [[nodiscard]] uint64_t committed_end_seq() const { return committed_end_seq_; }
  [[nodiscard]] uint64_t uncommitted_steps() const { return end_seq_ - committed_end_seq_; }
  [[nodiscard]] uint64_t added() const { return version().added + uncommitted_steps(); }
  [[nodiscard]] uint64_t rows_committed() const { return rows_committed_; }

  // The write buffers in two forms, in the same order: as the writer filled them, and as Segments for
  // reading.
  [[nodiscard]] std::span<const BufferExtent> write_buffers() const { return write_buffers_; }
  [[nodiscard]] std::span<const Segment> buffered_segments() const {
    return {segments_.get(), write_buffers_.size()};
  }

  // The part of a segment's `amount` that falls to its live steps.
  [[nodiscard]] uint64_t live_share(const Segment& segment, uint64_t amount) const {
    if (segment.first_seq >= begin_seq_) return amount;
    return segment.end_of_rows() <= begin_seq_ ? 0
                                               : amount * (segment.end_of_rows() - begin_seq_) / segment.rows;
  }
  // The space that each column takes in the committed live steps. Only the table block that has begin_seq()
  // is read; the summaries serve for the others.
  [[nodiscard]] std::vector<ColumnUse> committed_uses() const;

  // Visits the segments oldest first, and then the write buffers. It skips each table block whose summary
  // `wanted` rejects.
  void each_segment(const std::function<bool(const SegmentSummary&)>& wanted,
                    const std::function<void(const SegmentRef&)>& visit) const;
  void each_segment(const std::function<void(const SegmentRef&)>& visit) const {
    each_segment([](const SegmentSummary&) { return true; }, visit);
  }

 private:
  StateRef state_;
  std::vector<BufferExtent> write_buffers_;
  std::unique_ptr<Segment[]> segments_;
  uint64_t rows_committed_;
  uint64_t begin_seq_;
  uint64_t committed_end_seq_;
  uint64_t end_seq_;
  uint64_t size_;
  ColumnMask updated_;
};

// Where the handle's uncommitted steps begin in a snapshot. Their seqs are provisional, since each commit of
// another writer moves them up. Comparing two positions tells how far they have moved.
struct BufferPosition {
  uint64_t generation;
  uint64_t reloads;
  uint64_t committed_end_seq;
  uint64_t rows_committed;

  explicit BufferPosition(const Snapshot& snapshot)
      : generation(snapshot.generation()),
        reloads(snapshot.committed().reloads),
        committed_end_seq(snapshot.committed_end_seq()),
        rows_committed(snapshot.rows_committed()) {}
  // Returns the seq that the first uncommitted step of `later` had in this earlier snapshot. If that is not
  // later.committed_end_seq, another writer's commit has moved the handle's steps.
  [[nodiscard]] uint64_t moved_from(const BufferPosition& later) const {
    return committed_end_seq + (later.rows_committed - rows_committed);
  }
};

using SnapshotRef = std::shared_ptr<const Snapshot>;

}  // namespace replaydb
