#include "write/append_commit.h"

#include "write/appender.h"
#include "write/eviction.h"

namespace replaydb {

AppendCommit::AppendCommit(const Catalog& catalog, Priorities& priorities, uint64_t memory)
    : catalog_(catalog), target_(segment_target(catalog, memory)), largest_priority_(priorities.largest()) {
  uint64_t bytes = 0;
  uint64_t end_seq = catalog.version().end_seq;
  for (const auto& draft : catalog.drafts) {
    const bool enough = bytes >= std::max(kTransactionBytes, backlog_limit(memory) / 2) ||
                        bytes + draft->bytes() > kAppendBytes + kMiB;
    if (!draft->sealed || (enough && !drafts_.empty())) break;
    drafts_.push_back(draft.get());
    bytes += draft->bytes();
    end_seq = draft->end_seq();
  }
  if (!catalog.root().priorities) return;
  plan_compaction(priorities);
  const auto stored = [&](const Priorities::Update& update) { return update.seq < end_seq; };
  auto& pending = priorities.pending;
  if (!std::ranges::is_partitioned(pending, stored))
    std::stable_partition(pending.begin(), pending.end(), stored);
  for (size_t i = 0; i < std::min(pending.size(), kUpdatesPerCommit) && stored(pending[i]); ++i) {
    updates_.seqs.push_back(pending[i].seq);
    updates_.masses.push_back(pending[i].mass);
  }
}

// It also brings a loaded tree up to date, since the drafts that feed it are about to go.
void AppendCommit::plan_compaction(Priorities& priorities) {
  const Version& live = catalog_.version();
  const uint64_t due_bytes = 2 * sizeof(float) * (live.end_seq - live.begin_seq) + 4 * kMiB;
  compaction_ = live.compaction;
  // A handle that only adds leaves the snapshot to one that has the tree, for a while.
  if (!priorities.loaded() && live.log_bytes < 2 * due_bytes) return;
  const MassTree& tree = priorities.tree();
  if (!compaction_ && live.log_bytes < due_bytes) return;
  if (!compaction_)
    compaction_ = {catalog_.root().next_serial, live.log_bytes, live.begin_seq, live.end_seq, live.begin_seq};
  if (compaction_->next_seq < catalog_.begin_seq())
    compaction_->needs_begin_seq = compaction_->next_seq = catalog_.begin_seq();
  if (compaction_->next_seq >= compaction_->end_seq) return;
  compaction_piece_.first_seq = compaction_->next_seq;
  compaction_piece_.masses.resize(
      std::min<uint64_t>(compaction_->end_seq - compaction_->next_seq, 384 * kKiB));
  tree.read(compaction_->next_seq, compaction_piece_.masses);
  compaction_->next_seq += compaction_piece_.masses.size();
}

void AppendCommit::write(Edit& edit, const WriterSlot& writer, Cache& cache, SegmentImage& image) {
  Version& live = edit.root.live;
  segments_ = catalog_.entries();
  for (const Draft* draft : drafts_) {
    if (draft->used_bytes() > 0) write_segment(edit, *draft, cache, image);
    live.end_seq += draft->rows;
    live.added += draft->rows;
  }
  if (!drafts_.empty()) {
    const Draft& last = *drafts_.back();
    std::erase_if(edit.root.writers, [&](const WriterSlot& slot) { return slot.number == writer.number; });
    edit.root.writers.push_back(
        {writer.number, writer.token, last.number, last.heap_floor, last.heap[0].end});
    std::erase_if(live.streams, [&](const StreamsRef& ref) { return ref.slot == writer.number; });
    live.streams.push_back({writer.number, edit.new_serial()});
    edit.put({Kind::streams, live.streams.back().serial}, last.streams);
  }
  evict(edit.root, segments_);
  write_log(edit);
}

void AppendCommit::write_segment(Edit& edit, const Draft& draft, Cache& cache, SegmentImage& image) {
  Version& live = edit.root.live;
  std::vector parts = {SegmentPart::of(draft)};
  std::deque<Bytes> merged;
  // A segment absorbs the one before it unless that is much larger, so a step is rewritten log n times.
  for (uint64_t bytes = draft.used_bytes(); written_.empty() && !segments_.empty();) {
    const auto& before = static_cast<const Segment&>(*segments_.back());
    if (before.end_seq() <= live.begin_seq || bytes + before.used_bytes() > target_ ||
        before.used_bytes() > std::max(2 * bytes, 32 * kKiB)) {
      break;
    }
    const Bytes& old = merged.emplace_back(catalog_.file().read(before.file_offset, before.used_bytes()));
    if (!rows_are_sound(before, old)) break;  // new checksums must not cover old damage
    parts.insert(parts.begin(), {&before, old.data(), old.data() + before.heap_offset()});
    bytes += before.used_bytes();
    live.digest ^= before.salt;
    segments_.pop_back();
    live.segments = live.segments.without(
        SerialSet::between(segments_.empty() ? 0 : segments_.back()->serial + 1, UINT64_MAX));
  }
  Written& written = written_.emplace_back();
  const SegmentEntry& entry = written.entry = put_segment(edit, parts, image);
  live.segments.add(entry.serial);
  live.digest ^= entry.salt;
  segments_.push_back(&entry);
  written.regions = {cache.warm(Section::rows, std::array{ByteSpan(image.rows)}),
                     cache.warm(Section::heap, image.heap)};
}

void AppendCommit::write_log(Edit& edit) {
  Version& live = edit.root.live;
  live.largest_priority = std::max(live.largest_priority, largest_priority_);
  for (const Draft* draft : drafts_) {
    if (!draft->masses.empty())
      edit.append_log({0, draft->end_seq() - draft->masses.size(), {}, draft->masses});
  }
  if (!updates_.seqs.empty()) edit.append_log(updates_);
  if (!compaction_piece_.masses.empty()) edit.append_log(compaction_piece_);
  live.compaction = compaction_;
  if (compaction_ && compaction_->next_seq >= compaction_->end_seq &&
      live.begin_seq >= std::min(compaction_->needs_begin_seq, compaction_->end_seq)) {
    live.log = live.log.from(compaction_->first_serial);
    live.log_bytes -= compaction_->log_bytes_before;
    live.compaction.reset();
  }
}

void AppendCommit::hand_over_regions(const Catalog& catalog) {
  for (Written& written : written_) {
    const Segment* segment = catalog.by_serial(written.entry.serial);
    for (size_t i = 0; segment != nullptr && i < written.regions.size(); ++i) {
      if (segment->cached[i] == nullptr) segment->cached[i] = written.regions[i].release();
    }
  }
}

}  // namespace replaydb
