#pragma once

#include "read/committed_state.h"

namespace replaydb {

// Which steps one call sees, and where they are: a committed state, then the handle's own drafts as far as
// they were filled. Immutable, so any number of threads may read it with no lock. It keeps the drafts alive,
// but not the segments on disk: a read that finds one deleted starts again on a newer view.
class ReadView {
 public:
  // `rows_committed` counts the rows of the handle's earlier drafts.
  explicit ReadView(StateRef state, std::vector<DraftExtent> drafts = {}, uint64_t rows_committed = 0);

  [[nodiscard]] const CommittedState& committed() const { return *state_; }
  [[nodiscard]] const DataFile& data() const { return *state_->data; }
  [[nodiscard]] const Path& directory() const { return data().directory; }
  [[nodiscard]] const File& file() const { return data().file; }
  [[nodiscard]] uint64_t epoch() const { return state_->epoch; }
  [[nodiscard]] const Root& root() const { return state_->root; }
  [[nodiscard]] const Version& version() const { return state_->version(); }
  [[nodiscard]] const std::shared_ptr<const Schema>& schema() const { return state_->schema; }
  [[nodiscard]] const SegmentTable& table() const { return state_->table; }

  // Of the live steps. The drafts evict at once what their commit will.
  [[nodiscard]] uint64_t begin_seq() const { return begin_seq_; }
  [[nodiscard]] uint64_t end_seq() const { return end_seq_; }
  [[nodiscard]] uint64_t size() const { return end_seq_ - begin_seq_; }
  [[nodiscard]] uint64_t committed_end_seq() const { return committed_end_seq_; }
  [[nodiscard]] uint64_t uncommitted_steps() const { return end_seq_ - committed_end_seq_; }
  [[nodiscard]] uint64_t rows_committed() const { return rows_committed_; }

  // The same drafts, as they are to their writer and as they are to a reader.
  [[nodiscard]] std::span<const DraftExtent> drafts() const { return drafts_; }
  [[nodiscard]] std::span<const Segment> draft_segments() const { return {segments_.get(), drafts_.size()}; }

  // The part of a segment's `amount` that falls to its live steps.
  [[nodiscard]] uint64_t live_share(const Segment& segment, uint64_t amount) const {
    if (segment.first_seq >= begin_seq_) return amount;
    return segment.end_seq() <= begin_seq_ ? 0 : amount * (segment.end_seq() - begin_seq_) / segment.rows;
  }
  // What each field takes in the live steps that are committed. It reads only the first pages.
  [[nodiscard]] std::vector<LeafUse> committed_uses() const;

  // Oldest first, the drafts too; but of the pages, only those that `wanted` takes by their summaries.
  void each_segment(const std::function<bool(const SegmentSummary&)>& wanted,
                    const std::function<void(const SegmentRef&)>& visit) const;
  void each_segment(const std::function<void(const SegmentRef&)>& visit) const {
    each_segment([](const SegmentSummary&) { return true; }, visit);
  }

 private:
  StateRef state_;
  std::vector<DraftExtent> drafts_;
  std::unique_ptr<Segment[]> segments_;
  uint64_t rows_committed_;
  uint64_t begin_seq_;
  uint64_t committed_end_seq_;
  uint64_t end_seq_;
};

using ViewRef = std::shared_ptr<const ReadView>;

}  // namespace replaydb
