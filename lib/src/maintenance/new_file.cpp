#include "maintenance/new_file.h"

#include <fcntl.h>

#include "base/random.h"
#include "base/waiting.h"
#include "write/appender.h"
#include "write/eviction.h"

namespace replaydb {

NewFile::NewFile(const Path& directory, const Root& root)
    : directory_(directory), file_(begin_data_file(directory), O_RDONLY), edit(file_, root, pins_) {}

NewFile::~NewFile() {
  std::error_code ignored;
  if (!std::filesystem::exists(directory_ / kDataFile, ignored))
    std::filesystem::remove(directory_ / kManifestFile, ignored);
  std::filesystem::remove(file_.path(), ignored);
}

void NewFile::copy_values(const File& source, const Holdings& held, const Progress& progress) {
  const Snapshot snapshot(source);
  uint64_t total = 0;
  uint64_t done = 0;
  for (const bool copying : {false, true}) {
    for (const Kind kind : kValueKinds) {
      snapshot.scan(kind, held[kind], [&](const Stored& value) {
        (copying ? done : total) += value.size;
        if (!copying) return true;
        check_interrupt();
        edit.put(value.key, snapshot.read(value));
        edit.spill();
        if (progress) progress(done, total);
        return true;
      });
    }
  }
}

void NewFile::publish() {
  edit.spill(0);
  edit.root.lanes.clear();
  edit.commit();
  publish_data_file(directory_);
}

Holdings all_holdings(const Snapshot& snapshot, const Root& root) {
  Holdings held = root.holdings();
  for (const CheckpointRecord& record : snapshot.checkpoints(root)) held.add(record.holdings());
  return held;
}

Rewriter::Rewriter(Edit& edit, std::shared_ptr<const Schema> schema)
    : edit_(edit), schema_(std::move(schema)) {}

Draft& Rewriter::open_draft() {
  if (draft_ && draft_->full()) write_draft();
  if (!draft_) {
    const uint64_t target = std::clamp(edit_.root.max_disk.value_or(UINT64_MAX) / 16, 8 * kKiB, 2 * kMiB);
    draft_ = std::make_unique<Draft>(draft_pages_, target, schema_->row_bytes, next_address());
    draft_->first_seq = edit_.root.live.tail;
  }
  return *draft_;
}

void Rewriter::append_tile(ByteSpan tile, size_t leaf) {
  open_draft().append_tile(tile, leaf);
  edit_.root.next_address += tile.size();
}

void Rewriter::write_draft() {
  Version& live = edit_.root.live;
  const SegmentPart part = SegmentPart::of(*draft_);
  const SegmentEntry& entry = entries_.emplace_back(put_segment(edit_, {&part, 1}, image_));
  live.segments.add(SerialSet::between(entries_.front().serial, entry.serial + 1));
  live.digest ^= entry.salt;
  live.tail += entry.rows;
  if (!draft_->masses.empty()) edit_.append_log({0, live.tail - draft_->masses.size(), {}, draft_->masses});
  draft_.reset();
  edit_.spill();
}

void Rewriter::append(std::span<const LeafBytes> step, RowHeader header, Chain& chain) {
  fill_row(*schema_, step, row_);
  frame_memory_bytes_ -= chain.frames.bytes();
  const uint64_t needs_from = encoder_.encode(*schema_, step, chain.frames, *this, row_.data());
  if (frame_memory_bytes_ > 16 * kMiB) chain.frames = {};
  frame_memory_bytes_ += chain.frames.bytes();
  if (!chain.kept) header.previous = kNoId;
  save(row_.data(), header);
  Draft& draft = open_draft();
  draft.append_row(row_, needs_from);
  count_variable_bytes(*schema_, step, draft);
}

void Rewriter::add(View& source, const Options& options) {
  std::unordered_map<uint64_t, Chain> chains;  // by the id of their last step so far
  std::vector<LeafBytes> step(schema_->leaves.size());
  std::vector<int64_t> source_leaf;
  source_leaf.reserve(step.size());
  for (const Leaf& leaf : schema_->leaves) source_leaf.push_back(source.catalog.schema()->find(leaf.name()));
  frame_memory_bytes_ = 0;
  source.each_step(options.progress, [&](Place place) {
    std::span<const LeafBytes> stored;
    try {
      stored = source.read_step(place);
    } catch (const CorruptError&) {
      if (options.skip_damaged) return;
      throw;
    }
    RowHeader header = source.header;
    auto previous = chains.extract(header.previous);
    const bool keep =
        !options.keep ||
        options.keep(place, header, previous ? std::optional(previous.mapped().kept) : std::nullopt);
    Chain& chain = chains[header.id] = previous ? std::move(previous.mapped()) : Chain();
    if (keep) {
      for (size_t i = 0; i < step.size(); ++i)
        step[i] = source_leaf[i] >= 0 ? stored[source_leaf[i]] : LeafBytes();
      header.id += options.id_offset;
      header.previous += options.id_offset;
      append(step, header, chain);
      if (options.masses != nullptr) draft_->masses.push_back(options.masses->at(place.seq()));
    }
    chain.kept = keep;
  });
  if (draft_) write_draft();
}

void Rewriter::finish() {
  std::vector<const SegmentEntry*> segments;
  segments.reserve(entries_.size());
  for (const SegmentEntry& entry : entries_) segments.push_back(&entry);
  evict(edit_.root, segments);
}

void rewrite_store(View& view, Root root, const Rewriter::Options& options) {
  Version live;
  live.added = root.live.added;
  live.largest_priority = root.live.largest_priority;
  live.tails = root.live.tails;
  root.live = std::move(live);
  root.lineage = Random::entropy();
  root.lanes.clear();
  NewFile file(view.catalog.directory(), root);
  file.copy_values(view.catalog.file(), all_holdings(Snapshot(view.catalog.file()), root));
  Rewriter rewriter(file.edit, view.catalog.schema());
  rewriter.add(view, options);
  rewriter.finish();
  file.publish();
}

CompactResult compact(const Path& path, const Progress& progress) {
  return with_store(path, [&](const Path& directory) {
    const SoleAccess access(directory);
    const uint64_t before = directory_bytes(directory);
    const File data(directory / kDataFile, O_RDONLY);
    const Snapshot snapshot(data);
    NewFile file(directory, snapshot.root());
    file.copy_values(data, all_holdings(snapshot, file.edit.root), progress);
    file.publish();
    return CompactResult{before, directory_bytes(directory)};
  });
}

}  // namespace replaydb
