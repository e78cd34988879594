#include "write/append_commit.h"

#include <unordered_set>

#include "updates/update_writer.h"
#include "write/appender.h"
#include "write/byte_account.h"

namespace replaydb {

AppendCommit::AppendCommit(SnapshotRef snapshot, StepMasses& masses, double largest_priority,
                           const MemoryBudget& budget)
    : snapshot_(std::move(snapshot)),
      target_(segment_target(snapshot_->committed(), budget)),
      largest_priority_(largest_priority),
      segments_(snapshot_->table()) {
  uint64_t bytes = 0;
  uint64_t end_seq = snapshot_->committed_end_seq();
  for (const auto& [write_buffer, fill] : snapshot_->write_buffers()) {
    // The LMDB pages of the values that updated fields replace stay in the file for two more commits, so a
    // commit with cells is kept small.
    const uint64_t wanted = std::max(kTransactionBytes, fill.cells > 0 ? 0 : budget.backlog_limit() / 2);
    const bool enough = bytes >= wanted || bytes + fill.bytes > kAppendBytes + kMiB;
    if (!fill.sealed || (enough && !write_buffers_.empty())) break;
    write_buffers_ = snapshot_->write_buffers().first(write_buffers_.size() + 1);
    bytes += fill.bytes;
    end_seq += fill.rows;
  }
  if (snapshot_->root().priorities || masses.loaded()) plan_compaction(masses);
  // Priority updates are committed in their order, and never before their step.
  for (const auto [seq, mass] : masses.pending()) {
    if (seq >= end_seq || priority_updates() == kPriorityUpdatesPerCommit) break;
    priority_updates_.seqs.push_back(seq);
    priority_updates_.masses.push_back(mass);
  }
}

// Plans this commit's piece of the priority log's compaction. Also brings a loaded mass tree up to date,
// since the write buffers that feed the tree are about to go.
void AppendCommit::plan_compaction(StepMasses& masses) {
  const Version& live = snapshot_->version();
  const uint64_t due_bytes = 2 * sizeof(float) * (live.end_seq - live.begin_seq) + 4 * kMiB;
  compaction_ = live.compaction;
  // A handle that only adds leaves the compaction to a handle that has the mass tree, for a while.
  if (!masses.loaded() && live.log_bytes < 2 * due_bytes) return;
  const MassTree& tree = masses.tree(*snapshot_);
  if (!compaction_ && live.log_bytes < due_bytes) return;
  if (!compaction_)
    compaction_ = {snapshot_->root().next_serial, live.log_bytes, live.begin_seq, live.end_seq,
                   live.begin_seq};
  if (compaction_->next_seq < snapshot_->begin_seq())
    compaction_->needs_begin_seq = compaction_->next_seq = snapshot_->begin_seq();
  if (compaction_->next_seq >= compaction_->end_seq) return;
  compaction_piece_.first_seq = compaction_->next_seq;
  compaction_piece_.masses.resize(
      std::min<uint64_t>(compaction_->end_seq - compaction_->next_seq, 384 * kKiB));
  tree.read(compaction_->next_seq, compaction_piece_.masses);
  compaction_->next_seq += compaction_piece_.masses.size();
}

void AppendCommit::write(Edit& edit, const WriterSlot& writer, Cache& cache, SegmentImage& image) {
  Version& live = edit.root.live;
  for (const auto& [write_buffer, fill] : write_buffers_) {
    if (fill.rows > 0 || fill.heap_bytes > 0) write_segment(edit, *write_buffer, image);
    live.end_seq += fill.rows;
    live.added += fill.rows;
  }
  if (!write_buffers_.empty()) write_streams(edit, writer);
  write_positions(edit.root.senders);
  const bool has_changes = has_cells() || live.changes.bytes() > 0;
  // What updates and drops cost is known only after the commit, so a DiskLimit evicts for those.
  if (edit.root.max_disk && !has_changes) {
    live.begin_seq =
        SegmentBytes(segments_).first_within(*edit.root.max_disk, live.begin_seq, newest_step({}, live));
  }
  segments_.evict(edit.root, snapshot_->dropped());
  if (has_changes) {
    SnapshotRows rows(cache, *snapshot_);
    release_evicted(edit, rows.updates());
    write_updates(edit, rows);
  }
  write_log(edit);
}

// A write buffer names its cells' steps by id, since their seqs are not settled before this commit.
void AppendCommit::write_updates(Edit& edit, Rows& rows) const {
  UpdateWriter writer(edit, rows.updates());
  for (const auto& [write_buffer, fill] : write_buffers_) {
    for (size_t index = 0; index < fill.cells; ++index) {
      const CellTable::Cell cell = write_buffer->cells()[index];
      const RowRef place = rows.find(cell.step);
      if (!place || place.seq() < edit.root.live.begin_seq || snapshot_->dropped().contains(place.seq()))
        continue;
      const ColumnSpec& column = snapshot_->schema()->columns.at(cell.column);
      if (column.has_packs()) {
        const auto stream = unless_damaged([&] { return static_cast<uint32_t>(rows.header(place).stream); });
        writer.add_blob(column, place.seq(), stream.value_or(0), cell.bytes);
      } else {
        writer.add_cell(column, place.seq(), cell.bytes);
      }
    }
  }
  writer.finish();
}

void AppendCommit::write_segment(Edit& edit, const WriteBuffer& write_buffer, SegmentImage& image) {
  Version& live = edit.root.live;
  std::vector inputs = {SegmentInput::of(write_buffer, live.end_seq)};
  std::deque<Bytes> merged;
  // A segment absorbs its predecessor unless the predecessor is much larger, so a step is rewritten log n
  // times.
  for (uint64_t bytes = inputs[0].entry.used_bytes(), holes = 0; !has_written_segment_;) {
    const SegmentRef before = segments_.back();
    if (!before || before->end_seq() <= live.begin_seq || bytes + before->used_bytes() > target_ ||
        before->used_bytes() > std::max(2 * bytes, 32 * kKiB)) {
      break;
    }
    if (before->gap > 0 || (holes += before->holes.ranges.size()) > kMaxHoles) break;
    const Bytes& old = merged.emplace_back(snapshot_->file().read(before->file_offset, before->used_bytes()));
    if (!rows_are_valid(*before, old)) break;  // new checksums must not cover old damage
    inputs.insert(inputs.begin(), {*before, old.data(), old.data() + before->heap_offset()});
    bytes += before->used_bytes();
    segments_.pop_back(live);
  }
  const SegmentRef segment = put_segment(edit, inputs, image);
  live.segments.add(segment->serial);
  live.digest ^= segment->salt;
  segments_.push_back(segment);
  has_written_segment_ = true;
}

void AppendCommit::write_streams(Edit& edit, const WriterSlot& writer) const {
  const WriteBuffer& last = *write_buffers_.back().write_buffer;
  std::erase_if(edit.root.writers, [&](const WriterSlot& slot) { return slot.number == writer.number; });
  edit.root.writers.push_back({writer.number, writer.token, last.origin().number, last.heap_floor(),
                               last.origin().address + last.fill().heap_bytes});
  std::vector<StreamsRef>& streams = edit.root.live.streams;
  for (size_t i = 0; i < write_buffers_.size(); ++i) {
    const SavedStreams& saved = write_buffers_[i].write_buffer->streams();
    // A later record that keeps no more of the old records has absorbed this record.
    const auto replaces_it = [&](const BufferExtent& later) {
      return later.write_buffer->streams().records_kept <= saved.records_kept;
    };
    if (std::ranges::any_of(write_buffers_.subspan(i + 1), replaces_it)) continue;
    size_t left = std::ranges::count(streams, writer.number, &StreamsRef::slot);
    for (; left > saved.records_kept; --left)
      streams.erase(std::ranges::find(streams, writer.number, &StreamsRef::slot));
    streams.insert(streams.begin(), {writer.number, edit.new_serial()});
    edit.put({Kind::streams, streams.front().serial}, saved.record);
  }
}

void AppendCommit::write_positions(std::vector<SenderPosition>& senders) const {
  const size_t before = senders.size();
  for (const auto& [write_buffer, fill] : write_buffers_)
    senders.insert(senders.end(), write_buffer->positions().begin(), write_buffer->positions().end());
  if (senders.size() == before) return;
  std::unordered_set<uint64_t> seen;
  std::vector<SenderPosition> newest;
  for (const SenderPosition& entry : senders | std::views::reverse) {
    if (newest.size() < kMaxSenders && seen.insert(entry.sender).second) newest.push_back(entry);
  }
  senders.assign(newest.rbegin(), newest.rend());
}

void AppendCommit::write_log(Edit& edit) const {
  Version& live = edit.root.live;
  live.largest_priority = std::max(live.largest_priority, largest_priority_);
  for (uint64_t end_seq = snapshot_->committed_end_seq(); const auto& [write_buffer, fill] : write_buffers_)
    edit.append_masses(end_seq += fill.rows, fill.masses);
  if (!priority_updates_.seqs.empty()) edit.append_log(priority_updates_);
  if (!compaction_piece_.masses.empty()) edit.append_log(compaction_piece_);
  live.compaction = compaction_;
  if (compaction_ && compaction_->next_seq >= compaction_->end_seq &&
      live.begin_seq >= std::min(compaction_->needs_begin_seq, compaction_->end_seq)) {
    live.log = live.log.from(compaction_->first_serial);
    live.log_bytes -= compaction_->log_bytes_before;
    live.compaction.reset();
  }
}

}  // namespace replaydb
